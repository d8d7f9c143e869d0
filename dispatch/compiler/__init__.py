"""Workflow + runtime map + roles -> plan. Every input error is found here."""
