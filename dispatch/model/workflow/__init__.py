"""A compiled workflow: its plan, the specs of its cards, and how values pass between them."""
