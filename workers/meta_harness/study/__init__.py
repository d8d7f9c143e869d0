"""Studies and refinement loops as plain Python calls, and a callback that evaluates their candidates on the fleet."""
