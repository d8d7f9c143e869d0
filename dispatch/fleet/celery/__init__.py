"""Celery's part: the pool that runs cards, wake-ups, events and remote control."""
