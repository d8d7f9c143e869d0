"""Judges: the `judge` worker and the built-in ways to score. Write your own with `workers.pipelines`' types."""
