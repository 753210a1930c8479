"""Circular shift: out[i] = Σ_j shift[j] · weights[(i − j + S//2) mod N].

The weights come from `LOAD(source, block)`, so that the fused step can compute a neighbour's
weights in passing, where storing them first would take another launch.
"""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.runtime.access import Block, Span, head_index, sum_block


@triton.jit
def rotated(block: Block, distance: tl.tensor, TAPS: tl.constexpr, span: Span) -> Block:
    """The block `distance` slots further round, for a distance within ±TAPS."""
    ahead = (distance + TAPS * span.slots) % span.slots
    move = tl.where(block.slot + ahead < span.slots, ahead, ahead - span.slots)
    return Block(block.slot + move, block.offsets + move, block.mask)


@triton.jit
def convolve(
    LOAD: tl.constexpr,
    source: tl.tensor,
    shift_ptr: tl.tensor,
    DIRECTION: tl.constexpr,
    TAPS: tl.constexpr,
    block: Block,
    span: Span,
    TILING: tl.constexpr,
) -> tl.tensor:
    """The shift in `DIRECTION` 1. In −1 it is the transpose, which gives the weights' gradient."""
    head = head_index(TILING)
    out = tl.full(block.offsets.shape, 0, tl.float32)
    for tap in range(TAPS):
        share = tl.load(shift_ptr + head * TAPS + tap, head < TILING.heads, 0.0)
        out += share * LOAD(source, rotated(block, DIRECTION * (TAPS // 2 - tap), TAPS, span))
    return out


@triton.jit
def zero_taps(TAPS: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    return tl.full((TILING.head_block, triton.next_power_of_2(TAPS)), 0, tl.float32)


@triton.jit
def add_grad_shift(
    grad_shift: tl.tensor,
    grad: tl.tensor,
    LOAD: tl.constexpr,
    source: tl.tensor,
    TAPS: tl.constexpr,
    block: Block,
    span: Span,
) -> tl.tensor:
    """grad_shift[j] += Σ_i grad[i] · weights[(i − j + S//2) mod N], over the block's slots i."""
    taps = tl.arange(0, grad_shift.shape[1])[None, :]
    for tap in range(TAPS):
        weights = LOAD(source, rotated(block, TAPS // 2 - tap, TAPS, span))
        grad_shift += tl.where(taps == tap, sum_block(grad * weights, block), 0.0)
    return grad_shift
