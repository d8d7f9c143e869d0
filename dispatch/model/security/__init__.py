"""Secrets, the variables that programs get, and who may do what."""
