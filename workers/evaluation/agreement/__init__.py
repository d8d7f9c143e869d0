"""Checks judges against labels that someone has given to the same answers."""
