"""Predicts new rows with a fitted kernel."""
