"""What a team keeps in the store beside its runs: tokens, registered workflows and schedules."""
