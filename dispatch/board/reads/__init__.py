"""What the API reads: status, cards, diffs, statistics and costs."""
