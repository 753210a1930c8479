"""`erase_add`."""

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.gpu.formulas.erase_add import (
    EraseAdd,
    erase_add_heads_backward,
    erase_add_tile,
    erase_tile,
)
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    load_tile,
    own_partial,
    own_span,
    store_columns,
    store_matrix,
    store_tile,
    tile_at,
    zero_columns,
    zero_vectors,
)
from tritonmem_kernels.gpu.runtime.tiling import contiguous, memory_grid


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
        columns = zero_columns(HEADS, TILING)
        columns, grad_erase, grad_add = erase_add_heads_backward(
            columns, 0, grad_erase, grad_add, grad, memory, write, HEADS, tile, TILING
        )
        store_columns(grad_weights_ptr, columns, HEADS, tile)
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
