"""Cards, their states and outcomes, and the worker contract. Nothing here does I/O."""
