"""What the Python API reads."""
