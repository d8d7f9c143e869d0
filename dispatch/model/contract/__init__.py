"""The worker contract: what a worker is given, what it may ask for, and what it returns."""
