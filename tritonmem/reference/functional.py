"""The six memory operations."""

import torch
from einops import einsum, reduce
from torch import Tensor

from tritonmem_kernels.contract import COSINE_EPS, SHARPEN_FLOOR
from tritonmem_kernels.torch_internals import is_exporting_to_onnx


def cosine_similarity(keys: Tensor, memory: Tensor, eps: float = COSINE_EPS) -> Tensor:
    def direction(vectors: Tensor) -> Tensor:
        return vectors / _plus_tiny(vectors.square().sum(-1, keepdim=True), eps**2).sqrt()

    return einsum(direction(keys), direction(memory), "b h w, b n w -> b h n")


def content_weights(
    keys: Tensor, memory: Tensor, strength: Tensor, eps: float = COSINE_EPS
) -> Tensor:
    return (strength[..., None] * cosine_similarity(keys, memory, eps)).softmax(-1)


def circular_shift(weights: Tensor, shift: Tensor) -> Tensor:
    taps = shift.shape[-1]
    moved = torch.stack([weights.roll(tap - taps // 2, -1) for tap in range(taps)], -1)
    return reduce(moved * shift[:, :, None], "b h n s -> b h n", "sum")


def sharpen(weights: Tensor, gamma: Tensor) -> Tensor:
    """w^γ / Σ w^γ, in logarithms so that the powers cannot all underflow."""
    # Not `clamp`, whose gradient at 0 depends on torch's version.
    floored = _plus_tiny(torch.where(weights < 0, 0, weights), SHARPEN_FLOOR)
    return (gamma[..., None] * floored.log()).softmax(-1)


def erase_add(memory: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    for head in range(weights.shape[1]):
        memory = memory * (1 - weights[:, head, :, None] * erase[:, head, None, :])
    return memory + einsum(weights, add, "b h n, b h w -> b n w")


def least_used(usage: Tensor, count: int) -> Tensor:
    """The `count` slots of least usage, least first; a tie goes to the lower index."""
    if is_exporting_to_onnx():  # which has no stable sort, but whose TopK breaks ties that way
        return usage.topk(count, largest=False).indices
    return usage.argsort(dim=-1, stable=True)[:, :count]


def lrua_write(
    memory: Tensor, usage: Tensor, read_weights: Tensor, values: Tensor, gate: Tensor
) -> tuple[Tensor, Tensor]:
    return write_at(least_used(usage, gate.shape[1]), memory, read_weights, values, gate)


def write_at(
    least: Tensor, memory: Tensor, read_weights: Tensor, values: Tensor, gate: Tensor
) -> tuple[Tensor, Tensor]:
    """The LRUA write, given the least-used slots `[B,H]`."""
    is_least = least[..., None] == torch.arange(memory.shape[1], device=memory.device)
    write_weights = gate[..., None] * read_weights + (1 - gate[..., None]) * is_least
    cleared = memory.masked_fill(is_least[:, 0, :, None], 0)
    return cleared + einsum(write_weights, values, "b h n, b h w -> b n w"), write_weights


def _plus_tiny(x: Tensor, tiny: float) -> Tensor:
    """The ONNX exporter's optimiser takes `x + tiny` for `x + 0`, and an empty slot gives NaN."""
    return (x / tiny + 1) * tiny if is_exporting_to_onnx() else x + tiny
