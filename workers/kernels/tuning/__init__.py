"""Searches for a candidate's best parameters."""
