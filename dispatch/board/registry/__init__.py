"""The Python API of tokens, registered workflows and schedules."""
