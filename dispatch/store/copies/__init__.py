"""Copies of a whole store, of a run, and of the stages that a rerun takes over."""
