"""LRUA's write: clear the least-used slot, then add Σ_h write_weights_h ⊗ values_h.

write_weights_h = gate_h · read_weights_h + (1 − gate_h) · onehot(h-th least-used slot)
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.gpu.access import (
    Block,
    Span,
    Tile,
    block_at,
    board_at,
    load_block,
    load_column,
    load_scalars,
    load_tile,
    load_vector,
    own_partial,
    own_span,
    store_block,
    store_matrix,
    store_scalars,
    store_tile,
    sum_block,
    tile_at,
    zero_scalars,
    zero_vectors,
)
from tritonmem_kernels.gpu.interpolate import interpolate, interpolate_backward
from tritonmem_kernels.gpu.least_used import elect, nominate
from tritonmem_kernels.gpu.products import add_weighted_sum, store_dots
from tritonmem_kernels.gpu.tiling import Grid, contiguous, memory_grid


class LRUAWrite(NamedTuple):
    """One batch row's write."""

    read_weights_ptr: tl.tensor
    values_ptr: tl.tensor
    gate_ptr: tl.tensor
    least_ptr: tl.tensor
    reset: tl.tensor  # if so, the read weights count as zero


@triton.jit
def gate_inputs(
    read_weights: tl.tensor, least: tl.tensor, slot: tl.tensor, write: LRUAWrite
) -> tuple[tl.tensor, tl.tensor]:
    return tl.where(write.reset, 0.0, read_weights), tl.where(slot == least.to(tl.int32), 1.0, 0.0)


@triton.jit
def write_weights_column(write: LRUAWrite, head: tl.tensor, tile: Tile) -> tl.tensor:
    read_weights = load_column(write.read_weights_ptr, head, tile)
    read, unused = gate_inputs(read_weights, tl.load(write.least_ptr + head), tile.slot, write)
    return interpolate(tl.load(write.gate_ptr + head), read, unused)


@triton.jit
def block_gate_inputs(
    write: LRUAWrite, block: Block, TILING: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    least = load_scalars(write.least_ptr, TILING)
    return gate_inputs(load_block(write.read_weights_ptr, block), least, block.slot, write)


@triton.jit
def write_weights_block(write: LRUAWrite, block: Block, TILING: tl.constexpr) -> tl.tensor:
    read, unused = block_gate_inputs(write, block, TILING)
    return interpolate(load_scalars(write.gate_ptr, TILING), read, unused)


@triton.jit
def write_weights_backward(
    grad_read_weights_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    write: LRUAWrite,
    span: Span,
    TILING: tl.constexpr,
) -> tl.tensor:
    """From the gradient that this program has just stored. Return its share of the gate's."""
    tl.debug_barrier()
    gate = load_scalars(write.gate_ptr, TILING)
    grad_gate = zero_scalars(TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        read, unused = block_gate_inputs(write, block, TILING)
        terms, grad_read, _ = interpolate_backward(load_block(grad_ptr, block), gate, read, unused)
        store_block(grad_read_weights_ptr, block, tl.where(write.reset, 0.0, grad_read))
        grad_gate += sum_block(terms, block)
    return grad_gate


@triton.jit
def clear_least_used(memory: tl.tensor, write: LRUAWrite, tile: Tile) -> tl.tensor:
    return tl.where(tile.slot == tl.load(write.least_ptr).to(tl.int32), 0.0, memory)


@triton.jit
def lrua_write_tile(
    memory: tl.tensor, write: LRUAWrite, tile: Tile, TILING: tl.constexpr
) -> tl.tensor:
    memory = clear_least_used(memory, write, tile)
    for head in range(TILING.heads):
        values = load_vector(write.values_ptr, head, TILING)
        memory += write_weights_column(write, head, tile) * values
    return memory


@triton.jit
def lrua_write_tile_backward(
    grad_values: tl.tensor,
    grad_weights_ptr: tl.tensor,
    base_ptr: tl.tensor,
    grad: tl.tensor,
    write: LRUAWrite,
    tile: Tile,
    TILING: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Store `base` plus the write weights' gradient. Return the tile's, and the values' so far."""
    store_dots(grad_weights_ptr, base_ptr, grad, write.values_ptr, TILING.heads, tile, TILING)
    for head in range(TILING.heads):
        weights = write_weights_column(write, head, tile)
        grad_values = add_weighted_sum(grad_values, head, weights, grad)
    return clear_least_used(grad, write, tile), grad_values


@triton.jit
def row_of(batch: LRUAWrite, span: Span, TILING: tl.constexpr) -> LRUAWrite:
    heads = span.row * TILING.heads
    return LRUAWrite(
        batch.read_weights_ptr + heads * span.slots,
        batch.values_ptr + heads * TILING.width,
        batch.gate_ptr + heads,
        batch.least_ptr + heads,
        batch.reset,
    )


@triton.jit
def choose_stage(
    STAGE: tl.constexpr,
    write: LRUAWrite,
    usage_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> None:
    """Stages 0 and 1 fill in the write's least-used slots. Pointers are of the whole batch."""
    board_ptr = board_at(boards_ptr, span.row, TILING)
    if STAGE == 0:
        nominate(board_ptr, usage_ptr + span.row * span.slots, write.reset, span, TILING)
    elif STAGE == 1:
        elect(write.least_ptr, board_ptr, TILING)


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
    for stage in tl.static_range(FIRST, STOP):
        choose_stage(stage, write, usage_ptr, boards_ptr, span, TILING)
        if stage == 2:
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
    for stage in tl.static_range(FIRST, STOP):
        choose_stage(stage, write, usage_ptr, boards_ptr, span, TILING)
        if stage == 2:
            grad_values = zero_vectors(TILING.heads, TILING)
            for offset in range(0, TILING.span_slots, TILING.tile_slots):
                tile = tile_at(offset, span, TILING)
                grad = load_tile(grad_out_ptr + row, tile)
                grad, grad_values = lrua_write_tile_backward(
                    grad_values, scratch_ptr, grad_write_weights_ptr, grad, write, tile, TILING
                )
                store_tile(grad_memory_ptr + row, tile, grad)
            store_matrix(grad_values_ptr, grad_values, TILING.heads, TILING.width)
            share = write_weights_backward(grad_read_weights_ptr, scratch_ptr, write, span, TILING)
            store_scalars(own_partial(grad_gate_ptr, span, TILING.heads), share, TILING)
        tl.debug_barrier()


def _choice_scratch(grid: Grid, gate: Tensor) -> tuple[Tensor, Tensor]:
    return gate.new_empty(gate.shape, dtype=torch.int64), grid.boards(1, torch.int64)


def lrua_write(
    memory: Tensor, usage: Tensor, read_weights: Tensor, values: Tensor, gate: Tensor
) -> tuple[Tensor, Tensor]:
    grid = memory_grid(memory, gate.shape[1])
    inputs = contiguous(memory, usage, read_weights, values, gate)
    outputs = memory.new_empty(memory.shape), memory.new_empty(read_weights.shape)
    grid.launch_stages(lrua_write_kernel, 3, *inputs, *outputs, *_choice_scratch(grid, gate))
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
    scratch = grid.per_slot(1), *_choice_scratch(grid, gate)
    grid.launch_stages(lrua_write_backward_kernel, 3, *inputs, *outputs, *scratch)
    return grad_memory, grad_read, grid.total(grad_values), grid.total(grad_gate)
