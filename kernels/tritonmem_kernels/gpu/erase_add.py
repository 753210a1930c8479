"""The NTM's write: memory · Π_h (1 − w_h ⊗ e_h) + Σ_h w_h ⊗ a_h."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.gpu.access import (
    Span,
    Tile,
    load_column,
    load_tile,
    load_vector,
    own_partial,
    own_span,
    store_column,
    store_matrix,
    store_tile,
    tile_at,
    zero_vectors,
)
from tritonmem_kernels.gpu.products import add_outer, add_weighted_sum
from tritonmem_kernels.gpu.tiling import contiguous, memory_grid


class EraseAdd(NamedTuple):
    """One batch row's write."""

    weights_ptr: tl.tensor
    erase_ptr: tl.tensor
    add_ptr: tl.tensor


@triton.jit
def erase_tile(
    memory: tl.tensor,
    write: EraseAdd,
    skipped: tl.tensor,
    HEADS: tl.constexpr,
    tile: Tile,
    TILING: tl.constexpr,
) -> tl.tensor:
    """Apply the erasures of all heads but `skipped`, which may be None. It is its own transpose."""
    for index in range(HEADS - (skipped is not None)):
        head = index if skipped is None else index + tl.where(index < skipped, 0, 1)
        weights = load_column(write.weights_ptr, head, tile)
        memory *= 1.0 - weights * load_vector(write.erase_ptr, head, TILING)
    return memory


@triton.jit
def erase_add_tile(
    memory: tl.tensor, write: EraseAdd, HEADS: tl.constexpr, tile: Tile, TILING: tl.constexpr
) -> tl.tensor:
    erased = erase_tile(memory, write, None, HEADS, tile, TILING)
    return add_outer(erased, write.weights_ptr, write.add_ptr, HEADS, tile, TILING)


@triton.jit
def erase_add_heads_backward(
    grad_erase: tl.tensor,
    grad_add: tl.tensor,
    grad_weights_ptr: tl.tensor,
    base_ptr: tl.tensor,
    grad: tl.tensor,
    memory: tl.tensor,
    write: EraseAdd,
    HEADS: tl.constexpr,
    tile: Tile,
    TILING: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Store the weights' gradient, plus `base` unless None, and add to those of the vectors.

    With x = grad · memory · (the other heads' erasures), which no division can give at 0:
    dw = Σ_columns (grad · a − x · e),  de = −Σ_slots w · x,  da = Σ_slots w · grad.
    """
    for head in range(HEADS):
        exposed = erase_tile(grad * memory, write, head, HEADS, tile, TILING)
        erase = load_vector(write.erase_ptr, head, TILING)
        add = load_vector(write.add_ptr, head, TILING)
        grad_weights = tl.sum(grad * add - exposed * erase, 1, keep_dims=True)
        if base_ptr is not None:
            grad_weights += load_column(base_ptr, head, tile)
        store_column(grad_weights_ptr, head, tile, grad_weights)
        weights = load_column(write.weights_ptr, head, tile)
        grad_erase = add_weighted_sum(grad_erase, head, -weights, exposed)
        grad_add = add_weighted_sum(grad_add, head, weights, grad)
    return grad_erase, grad_add


@triton.jit
def row_of(batch: EraseAdd, span: Span, TILING: tl.constexpr) -> EraseAdd:
    heads = span.row * TILING.heads
    return EraseAdd(
        batch.weights_ptr + heads * span.slots,
        batch.erase_ptr + heads * TILING.width,
        batch.add_ptr + heads * TILING.width,
    )


@triton.jit
def erase_add_kernel(
    memory_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    erase_ptr: tl.tensor,
    add_ptr: tl.tensor,
    out_ptr: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    write = row_of(EraseAdd(weights_ptr, erase_ptr, add_ptr), span, TILING)
    row = span.row * slots * TILING.width
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = load_tile(memory_ptr + row, tile)
        store_tile(out_ptr + row, tile, erase_add_tile(memory, write, TILING.heads, tile, TILING))


@triton.jit
def erase_add_backward_kernel(
    grad_ptr: tl.tensor,
    memory_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    erase_ptr: tl.tensor,
    add_ptr: tl.tensor,
    grad_memory_ptr: tl.tensor,
    grad_weights_ptr: tl.tensor,
    grad_erase_ptr: tl.tensor,
    grad_add_ptr: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
) -> None:
    HEADS: tl.constexpr = TILING.heads
    span = own_span(slots, TILING)
    write = row_of(EraseAdd(weights_ptr, erase_ptr, add_ptr), span, TILING)
    row = span.row * slots * TILING.width
    grad_weights_ptr += span.row * HEADS * slots
    grad_erase, grad_add = zero_vectors(HEADS, TILING), zero_vectors(HEADS, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        grad, memory = load_tile(grad_ptr + row, tile), load_tile(memory_ptr + row, tile)
        grad_erase, grad_add = erase_add_heads_backward(
            grad_erase, grad_add, grad_weights_ptr, None, grad, memory, write, HEADS, tile, TILING
        )
        store_tile(grad_memory_ptr + row, tile, erase_tile(grad, write, None, HEADS, tile, TILING))
    SIZE: tl.constexpr = HEADS * TILING.width
    store_matrix(own_partial(grad_erase_ptr, span, SIZE), grad_erase, HEADS, TILING.width)
    store_matrix(own_partial(grad_add_ptr, span, SIZE), grad_add, HEADS, TILING.width)


def erase_add(memory: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> tuple[Tensor]:
    out = memory.new_empty(memory.shape)
    inputs = contiguous(memory, weights, erase, add)
    memory_grid(memory, weights.shape[1]).launch(erase_add_kernel, *inputs, out)
    return (out,)


def erase_add_backward(
    grad: Tensor, memory: Tensor, weights: Tensor, erase: Tensor, add: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grid = memory_grid(memory, weights.shape[1])
    inputs = contiguous(grad, memory, weights, erase, add)
    grad_memory, grad_weights = memory.new_empty(memory.shape), weights.new_empty(weights.shape)
    grad_erase, grad_add = grid.partial_sums(*erase.shape[1:]), grid.partial_sums(*add.shape[1:])
    grid.launch(erase_add_backward_kernel, *inputs, grad_memory, grad_weights, grad_erase, grad_add)
    return grad_memory, grad_weights, grid.total(grad_erase), grid.total(grad_add)
