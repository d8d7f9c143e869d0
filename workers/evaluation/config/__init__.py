"""The eval config: its sections, how it is loaded, and the overrides of a command line."""
