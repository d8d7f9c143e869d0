"""Rankings, verdicts and reports."""
