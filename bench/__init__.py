"""Benchmarks: run `pytest bench`. docs/performance.md gives the method."""
