"""Circular shift: out[i] = Σ_j shift[j] · weights[(i − j + S//2) mod N].

The weights come from `LOAD(source, rotated)`, so that the fused step can compute a neighbour's
weights in passing, where storing them first would take another launch.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.sums import sum_block
from tritonmem_kernels.gpu.runtime.access import (
    Block,
    Span,
    head_index,
    load_block,
    real_heads,
    unrolled,
)


class Rotated(NamedTuple):
    """A block moved round the ring of slots, as two runs, each masked where the other is live.

    From offsets with a jump in them, Triton 3.6 would spread a head's slots over all the warps.
    """

    slot: tl.tensor
    ahead: Block
    wrapped: Block


@triton.jit
def rotate(block: Block, distance: tl.tensor, TAPS: tl.constexpr, span: Span) -> Rotated:
    """For a distance within ±TAPS."""
    move = (distance + TAPS * span.slots) % span.slots
    slot, offsets = block.slot + move, block.offsets + move
    wraps = slot >= span.slots
    wrapped = Block(slot - span.slots, offsets - span.slots, block.mask & wraps)
    ahead = Block(slot, offsets, block.mask & ~wraps)
    return Rotated(tl.where(wraps, wrapped.slot, slot), ahead, wrapped)


@triton.jit
def load_rotated(weights_ptr: tl.tensor, rotated: Rotated) -> tl.tensor:
    return load_block(weights_ptr, rotated.ahead) + load_block(weights_ptr, rotated.wrapped)


@triton.jit
def load_tap(
    shift_ptr: tl.tensor, tap: tl.tensor, TAPS: tl.constexpr, TILING: tl.constexpr
) -> tl.tensor:
    return tl.load(shift_ptr + head_index(TILING) * TAPS + tap, real_heads(TILING), 0.0)


@triton.jit
def convolve(
    LOAD: tl.constexpr,
    source: tl.tensor,
    shift_ptr: tl.tensor,
    TAPS: tl.constexpr,
    block: Block,
    span: Span,
    TILING: tl.constexpr,
) -> tl.tensor:
    out = tl.full(block.offsets.shape, 0, tl.float32)
    for tap in tl.range(TAPS, loop_unroll_factor=unrolled(TAPS)):
        weights = LOAD(source, rotate(block, TAPS // 2 - tap, TAPS, span))
        out += load_tap(shift_ptr, tap, TAPS, TILING) * weights
    return out


@triton.jit
def convolve_backward(
    grad_shift: tl.tensor,
    grad_ptr: tl.tensor,
    weights: tl.tensor,
    shift_ptr: tl.tensor,
    TAPS: tl.constexpr,
    block: Block,
    span: Span,
    TILING: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the block's gradient, and `grad_shift` with the block's share added.

    With g_j[i] = grad[(i + j − S//2) mod N]:
    dw = Σ_j shift[j] · g_j, dshift[j] = Σ_i w[i] · g_j[i].
    """
    grad_weights = tl.full(block.offsets.shape, 0, tl.float32)
    taps = tl.arange(0, grad_shift.shape[1])[None, :]
    for tap in tl.range(TAPS, loop_unroll_factor=unrolled(TAPS)):
        grad = load_rotated(grad_ptr, rotate(block, tap - TAPS // 2, TAPS, span))
        grad_weights += load_tap(shift_ptr, tap, TAPS, TILING) * grad
        grad_shift += tl.where(taps == tap, sum_block(grad * weights, block), 0.0)
    return grad_weights, grad_shift
