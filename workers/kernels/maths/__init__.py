"""Base kernels, trees of them, and exact Gaussian-process regression."""
