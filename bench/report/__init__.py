"""Turning saved runs into docs/performance.md: `python -m bench.report --help`."""
