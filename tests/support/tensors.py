"""Unusual forms that the same numbers can take, on their way in and on their way back."""

import pytest
import torch
from torch import Tensor
from torch.utils import _pytree as pytree


def map_floats(function, tree):
    return pytree.tree_map_only(Tensor, lambda x: function(x) if x.is_floating_point() else x, tree)


def to(tree, *arguments):
    return map_floats(lambda x: x.to(*arguments), tree)


def transposed(x):
    axes = list(reversed(range(x.dim())))
    return x.permute(axes).contiguous().permute(axes)


def spaced_with_nan(x):
    return torch.stack([torch.full_like(x, torch.nan), x], -1)[..., 1]


def broadcast(x):
    return x[:1].expand(x.shape)


def lazily_negated(x):
    """Its storage holds −x, and a flag says so."""
    return torch.complex(x, -x).conj().imag


each_layout = pytest.mark.parametrize(
    "layout", [transposed, spaced_with_nan, broadcast, lazily_negated]
)


def in_layout(layout):
    """A `use` for `assert_matches_reference` that lays out every input and incoming gradient."""

    def use(subject, **inputs):
        results = map_floats(torch.clone, subject(**map_floats(layout, inputs)))
        for x in pytree.tree_leaves(results):
            if x.requires_grad:
                x.register_hook(layout)
        return results

    return use


def summed(subject, **inputs):
    """A `use` whose incoming gradients have stride 0 on every axis."""
    return map_floats(torch.sum, subject(**inputs))


def through_sgn(subject, **inputs):
    """A `use` whose incoming gradients are zero tensors with no storage."""
    return map_floats(torch.sgn, subject(**inputs))
