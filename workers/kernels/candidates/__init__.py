"""Candidate files, and the rules for their source."""
