"""How a kernel is scored: by a likelihood, or on episodes."""
