"""The baselines: the same models in plain array code, written once for PyTorch and JAX."""
