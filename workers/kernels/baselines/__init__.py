"""The known kernels that a candidate should beat."""
