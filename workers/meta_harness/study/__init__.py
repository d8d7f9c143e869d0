"""Studies and refinement loops as plain Python calls, with no fleet of their own."""
