"""Vectors, rows and tiles: the terms that the formulas are written in."""
