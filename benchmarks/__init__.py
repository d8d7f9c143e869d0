"""Benchmarks and fault runs. docs/benchmarks.md has their results."""
