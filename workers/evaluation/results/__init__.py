"""What an evaluation found: its summary, its rows, and comparisons."""
