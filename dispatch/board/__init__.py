"""The Python API. The commands and the web board go through it."""
