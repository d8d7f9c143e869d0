"""Models that stand in for a stage: their endpoints, and the calls to them."""
