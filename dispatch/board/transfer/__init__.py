"""Runs and results as files: exports, imports, fixtures and lists."""
