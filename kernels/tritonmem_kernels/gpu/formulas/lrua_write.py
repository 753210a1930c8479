"""LRUA's write: clear the least-used slot, then add Σ_h write_weights_h ⊗ values_h.

write_weights_h = gate_h · read_weights_h + (1 − gate_h) · onehot(h-th least-used slot)
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.interpolate import interpolate, interpolate_backward
from tritonmem_kernels.gpu.formulas.products import add_weighted_sum, store_dots
from tritonmem_kernels.gpu.formulas.sums import sum_block
from tritonmem_kernels.gpu.runtime.access import (
    Block,
    Span,
    Tile,
    block_at,
    load_block,
    load_column,
    load_scalars,
    load_sum,
    load_vector,
    store_block,
    unrolled,
    zero_scalars,
)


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
    grad_ptrs: tl.tuple,
    write: LRUAWrite,
    span: Span,
    TILING: tl.constexpr,
) -> tl.tensor:
    """`grad_ptrs` sum to the write weights' gradient. Return this program's share of the gate's."""
    tl.debug_barrier()  # this program has just stored one of them
    gate = load_scalars(write.gate_ptr, TILING)
    grad_gate = zero_scalars(TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        read, unused = block_gate_inputs(write, block, TILING)
        grad = load_sum(grad_ptrs, block)
        terms, grad_read, _ = interpolate_backward(grad, gate, read, unused)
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
    for head in tl.range(TILING.heads, loop_unroll_factor=unrolled(TILING.heads)):
        values = load_vector(write.values_ptr, head, TILING)
        memory += write_weights_column(write, head, tile) * values
    return memory


@triton.jit
def lrua_write_tile_backward(
    grad_values: tl.tensor,
    grad_weights_ptr: tl.tensor,
    grad: tl.tensor,
    write: LRUAWrite,
    tile: Tile,
    TILING: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Store the write weights' gradient. Return the tile's, and the values' so far."""
    store_dots(grad_weights_ptr, grad, write.values_ptr, tile, TILING)
    for head in tl.range(TILING.heads, loop_unroll_factor=unrolled(TILING.heads)):
        weights = write_weights_column(write, head, tile)
        grad_values = add_weighted_sum(grad_values, head, weights, grad)
    return clear_least_used(grad, write, tile), grad_values
