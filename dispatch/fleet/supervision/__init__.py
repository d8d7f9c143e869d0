"""The local fleet: its supervisor, its nodes' processes, and what commands see of it."""
