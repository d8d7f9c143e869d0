"""Random faults under a big run, and a checker for what must hold afterwards."""
