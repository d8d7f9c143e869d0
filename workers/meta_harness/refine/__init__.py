"""Refinement on the fleet: propose, race, confirm, and ask a person. docs/workers/refinement.md is the manual."""
