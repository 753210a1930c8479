"""Seeded inputs for the six functions."""

import pytest
import torch

from tritonmem import functional

each_function = pytest.mark.parametrize(
    "function", [getattr(functional, name) for name in functional.__all__], ids=functional.__all__
)


def function_inputs(function, batch=2, slots=7, width=3, heads=2, taps=3, seed=0):
    """Its tensors by name, in order."""
    torch.manual_seed(seed)
    if function is functional.lrua_write:
        heads = min(heads, slots)
    memory, vectors = torch.randn(batch, slots, width), torch.randn(batch, heads, width)
    weights, fractions = torch.randn(batch, heads, slots).softmax(-1), torch.rand(batch, heads)
    return {
        "cosine_similarity": {"keys": vectors, "memory": memory},
        "content_weights": {"keys": vectors, "memory": memory, "strength": 5 * fractions},
        "circular_shift": {"weights": weights, "shift": torch.rand(batch, heads, taps)},
        "sharpen": {"weights": weights, "gamma": 1 + 3 * fractions},
        "erase_add": {
            "memory": memory,
            "weights": weights,
            "erase": torch.rand_like(vectors),
            "add": vectors,
        },
        "lrua_write": {
            "memory": memory,
            "usage": torch.randn(batch, slots),
            "read_weights": weights,
            "values": vectors,
            "gate": fractions,
        },
    }[function.__name__]
