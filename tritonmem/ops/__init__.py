"""Kernels as differentiable ops: their registration, checks and back ends."""
