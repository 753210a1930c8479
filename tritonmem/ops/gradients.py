"""What every backward pass through kernels shares."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tritonmem.precision import without_autocast
from tritonmem_kernels.torch_internals import is_batched_gradient, transform_is_active

# For errors.
SAVED = "a tensor saved for the backward pass"
GRADIENT = "an output's gradient"


def needs_gradient(inputs: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)


def with_zeros(grads: Sequence[Tensor | None], outputs: Sequence[Any]) -> list[Tensor]:
    """Given the outputs' signatures. An unused memory's gradient must not cost a memory."""
    zeros: dict[torch.dtype, Tensor] = {}
    filled = []
    for grad, (shape, dtype, device) in zip(grads, outputs, strict=True):
        if grad is None and dtype not in zeros:
            zeros[dtype] = torch.zeros((), dtype=dtype, device=device)
        filled.append(zeros[dtype].expand(shape) if grad is None else grad)
    return filled


def needs_reference_backward(grads: Sequence[Tensor]) -> bool:
    """Whether this backward pass is itself differentiated or transformed."""
    return torch.is_grad_enabled() or transform_is_active() or any(map(is_batched_gradient, grads))


def differentiate(
    reference: Callable[[Sequence[Any]], Sequence[Tensor]],
    inputs: Sequence[Any],
    grads: Sequence[Tensor],
    needed: Sequence[bool],
) -> Sequence[Tensor | None]:
    """The needed gradients, by a backward pass that can itself be differentiated or transformed."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), without_autocast(inputs[0].device):
        # Fresh views, or an input that derives from another would be counted twice.
        inputs = [x if x is None else x.view_as(x) for x in inputs]
        pairs = zip(reference(inputs), grads, strict=True)
        reached = [pair for pair in pairs if pair[0].requires_grad]
        wanted = [x for x, is_needed in zip(inputs, needed, strict=True) if is_needed]
        if not reached:  # only `usage` asked for a gradient
            return [None] * len(wanted)
        outputs, grads = zip(*reached, strict=True)
        return torch.autograd.grad(
            outputs, wanted, grads, create_graph=create_graph, allow_unused=True
        )
