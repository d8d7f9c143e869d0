"""Runs' roles, made ready on this machine."""
