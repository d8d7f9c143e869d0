"""The `hermes-live` worker: cards on a Hermes Kanban board. Runtime maps are its whole public surface."""
