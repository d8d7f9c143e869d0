"""The parents that give a workflow its shape: for-each, gates and revising."""
