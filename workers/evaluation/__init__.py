"""Runs an agent on tasks, judges its answers, and compares the results."""
