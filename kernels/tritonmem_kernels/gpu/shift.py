"""Circular shift: out[i] = Σ_j shift[j] · weights[(i − j + S//2) mod N].

The weights come from `LOAD(source, block)`, so that the fused step can compute a neighbour's
weights in passing, where storing them first would take another launch.
"""

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.gpu.access import (
    Block,
    Span,
    block_at,
    head_index,
    load_block,
    own_partial,
    own_span,
    store_block,
    store_matrix,
    sum_block,
)
from tritonmem_kernels.gpu.tiling import contiguous, weights_grid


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


@triton.jit
def shift_kernel(
    weights_ptr: tl.tensor,
    shift_ptr: tl.tensor,
    out_ptr: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    row = span.row * TILING.heads * slots
    shift_ptr += span.row * TILING.heads * TAPS
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        out = convolve(load_block, weights_ptr + row, shift_ptr, 1, TAPS, block, span, TILING)
        store_block(out_ptr + row, block, out)


@triton.jit
def shift_backward_kernel(
    grad_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    shift_ptr: tl.tensor,
    grad_weights_ptr: tl.tensor,
    grad_shift_ptr: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    row = span.row * TILING.heads * slots
    shift_ptr += span.row * TILING.heads * TAPS
    grad_shift = zero_taps(TAPS, TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        back = convolve(load_block, grad_ptr + row, shift_ptr, -1, TAPS, block, span, TILING)
        store_block(grad_weights_ptr + row, block, back)
        grad = load_block(grad_ptr + row, block)
        grad_shift = add_grad_shift(
            grad_shift, grad, load_block, weights_ptr + row, TAPS, block, span
        )
    grad_shift_ptr = own_partial(grad_shift_ptr, span, TILING.heads * TAPS)
    store_matrix(grad_shift_ptr, grad_shift, TILING.heads, TAPS)


def circular_shift(weights: Tensor, shift: Tensor) -> tuple[Tensor]:
    out = weights.new_empty(weights.shape)
    inputs = contiguous(weights, shift)
    weights_grid(weights).launch(shift_kernel, *inputs, out, TAPS=shift.shape[2])
    return (out,)


def circular_shift_backward(grad: Tensor, weights: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    grid = weights_grid(weights)
    inputs = contiguous(grad, weights, shift)
    grad_weights, grad_shift = weights.new_empty(weights.shape), grid.partial_sums(*shift.shape[1:])
    grid.launch(shift_backward_kernel, *inputs, grad_weights, grad_shift, TAPS=shift.shape[2])
    return grad_weights, grid.total(grad_shift)
