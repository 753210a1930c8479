"""`lrua_write`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.gpu.formulas.least_used import choose_stage
from tritonmem_kernels.gpu.formulas.lrua_write import (
    LRUAWrite,
    lrua_write_tile,
    lrua_write_tile_backward,
    write_weights_backward,
    write_weights_block,
)
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    load_tile,
    own_partial,
    own_span,
    store_block,
    store_matrix,
    store_scalars,
    store_tile,
    tile_at,
    zero_vectors,
)
from tritonmem_kernels.gpu.runtime.tiling import Grid, contiguous, memory_grid


@triton.jit
def row_of(batch: LRUAWrite, span: Span, TILING: tl.constexpr) -> LRUAWrite:
    heads = span.row * TILING.heads
    return LRUAWrite(
        batch.read_weights_ptr + heads * span.slots,
        batch.values_ptr + heads * TILING.width,
        batch.gate_ptr + heads,
        own_partial(batch.least_ptr, span, TILING.heads),
        batch.reset,
    )


@triton.jit
def lrua_write_kernel(
    memory_ptr: tl.tensor,
    usage_ptr: tl.tensor,
    read_weights_ptr: tl.tensor,
    values_ptr: tl.tensor,
    gate_ptr: tl.tensor,
    out_ptr: tl.tensor,
    write_weights_ptr: tl.tensor,
    least_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    writes = LRUAWrite(read_weights_ptr, values_ptr, gate_ptr, least_ptr, False)
    write = row_of(writes, span, TILING)
    row = span.row * slots * TILING.width
    write_weights_ptr += span.row * TILING.heads * slots
    usage_ptr += span.row * slots
    boards_ptr = board_at(boards_ptr, span.row, span, TILING)
    for stage in tl.static_range(FIRST, STOP):
        choose_stage(stage, write.least_ptr, usage_ptr, False, boards_ptr, span, TILING)
        if stage == 1:
            for offset in range(0, TILING.span_slots, TILING.tile_slots):
                tile = tile_at(offset, span, TILING)
                memory = load_tile(memory_ptr + row, tile)
                store_tile(out_ptr + row, tile, lrua_write_tile(memory, write, tile, TILING))
            for offset in range(0, TILING.span_slots, TILING.block_slots):
                block = block_at(offset, span, TILING)
                store_block(write_weights_ptr, block, write_weights_block(write, block, TILING))
        tl.debug_barrier()


@triton.jit
def lrua_write_backward_kernel(
    grad_out_ptr: tl.tensor,
    grad_write_weights_ptr: tl.tensor,
    usage_ptr: tl.tensor,
    read_weights_ptr: tl.tensor,
    values_ptr: tl.tensor,
    gate_ptr: tl.tensor,
    grad_memory_ptr: tl.tensor,
    grad_read_weights_ptr: tl.tensor,
    grad_values_ptr: tl.tensor,
    grad_gate_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    least_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    writes = LRUAWrite(read_weights_ptr, values_ptr, gate_ptr, least_ptr, False)
    write = row_of(writes, span, TILING)
    row, weights_row = span.row * slots * TILING.width, span.row * TILING.heads * slots
    grad_write_weights_ptr += weights_row
    grad_read_weights_ptr += weights_row
    scratch_ptr += weights_row
    grad_values_ptr = own_partial(grad_values_ptr, span, TILING.heads * TILING.width)
    usage_ptr += span.row * slots
    boards_ptr = board_at(boards_ptr, span.row, span, TILING)
    for stage in tl.static_range(FIRST, STOP):
        choose_stage(stage, write.least_ptr, usage_ptr, False, boards_ptr, span, TILING)
        if stage == 1:
            grad_values = zero_vectors(TILING.heads, TILING)
            for offset in range(0, TILING.span_slots, TILING.tile_slots):
                tile = tile_at(offset, span, TILING)
                grad = load_tile(grad_out_ptr + row, tile)
                grad, grad_values = lrua_write_tile_backward(
                    grad_values, scratch_ptr, grad, write, tile, TILING
                )
                store_tile(grad_memory_ptr + row, tile, grad)
            store_matrix(grad_values_ptr, grad_values, TILING.heads, TILING.width)
            share = write_weights_backward(
                grad_read_weights_ptr, (scratch_ptr, grad_write_weights_ptr), write, span, TILING
            )
            store_scalars(own_partial(grad_gate_ptr, span, TILING.heads), share, TILING)
        tl.debug_barrier()


def _choice_scratch(grid: Grid) -> tuple[Tensor, Tensor | int]:
    least = grid.like.new_empty(grid.batch, grid.parts, grid.tiling.heads, dtype=torch.int64)
    return least, grid.boards(1, torch.int64)


def lrua_write(
    memory: Tensor, usage: Tensor, read_weights: Tensor, values: Tensor, gate: Tensor
) -> tuple[Tensor, Tensor]:
    grid = memory_grid(memory, gate.shape[1])
    inputs = contiguous(memory, usage, read_weights, values, gate)
    outputs = memory.new_empty(memory.shape), memory.new_empty(read_weights.shape)
    grid.launch_stages(lrua_write_kernel, 2, *inputs, *outputs, *_choice_scratch(grid))
    return outputs


def lrua_write_backward(
    grad_out: Tensor,
    grad_write_weights: Tensor,
    memory: Tensor,
    usage: Tensor,
    read_weights: Tensor,
    values: Tensor,
    gate: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    heads = gate.shape[1]
    grid = memory_grid(memory, heads)
    inputs = contiguous(grad_out, grad_write_weights, usage, read_weights, values, gate)
    grad_memory, grad_read = memory.new_empty(memory.shape), memory.new_empty(read_weights.shape)
    grad_values, grad_gate = grid.partial_sums(*values.shape[1:]), grid.partial_sums(heads)
    outputs = grad_memory, grad_read, grad_values, grad_gate
    scratch = grid.per_slot(1), *_choice_scratch(grid)
    grid.launch_stages(lrua_write_backward_kernel, 2, *inputs, *outputs, *scratch)
    return grad_memory, grad_read, grid.total(grad_values), grid.total(grad_gate)
