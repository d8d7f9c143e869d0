"""What the Python API returns. The commands print the same fields with --json."""
