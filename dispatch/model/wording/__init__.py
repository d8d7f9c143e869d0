"""Phrases and amounts that every way in words alike."""
