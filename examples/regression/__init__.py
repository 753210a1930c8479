"""Regression on functions drawn from a Gaussian process, after Santoro et al. (2016)."""
