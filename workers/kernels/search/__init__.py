"""Discovery: a model writes kernels, and its tools verify and score them."""
