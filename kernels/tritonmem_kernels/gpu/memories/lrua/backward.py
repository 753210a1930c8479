"""LRUA's step back, in three stages that redo the step's write in registers.

It loads the memory twice, and loads and stores its gradient once. Each program leaves its share
of the controls' gradient in a partial sum laid out like the interface.
"""

from typing import ClassVar, NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.contract import Call, CallGradients
from tritonmem_kernels.gpu.formulas.cosine import cosines_backward, keys_backward, store_cosines
from tritonmem_kernels.gpu.formulas.lrua_write import (
    lrua_write_tile_backward,
    write_weights_backward,
)
from tritonmem_kernels.gpu.formulas.products import add_outer, store_dots
from tritonmem_kernels.gpu.formulas.softmax import Upstream, post_mean_grad, weigh_span_backward
from tritonmem_kernels.gpu.interface import activate_backward, store_share
from tritonmem_kernels.gpu.memories.lrua.heads import Heads, heads_at, strength_of, write_tile
from tritonmem_kernels.gpu.phases import Stages
from tritonmem_kernels.gpu.runs import BackwardRun
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    copy_weights,
    load_tile,
    store_block,
    tile_at,
    zero_vectors,
)
from tritonmem_kernels.gpu.runtime.tiling import FEW_WARPS, MAX_REGISTERS
from tritonmem_kernels.gpu.step import EPS, Backflow, Step, fetch, pass_on, put, weights_at


class Row(NamedTuple):
    """One batch row's gradients of the weights, and scratch. Old and new may be the same."""

    heads: Heads
    grad_new_read_ptr: tl.tensor
    grad_old_read_ptr: tl.tensor
    grad_new_write_ptr: tl.tensor
    grad_old_write_ptr: tl.tensor
    traced_write_ptr: tl.tensor
    read: Upstream  # the new read weights, and their gradient
    cosines_ptr: tl.tensor
    grad_cosines_ptr: tl.tensor
    grad_weights_ptr: tl.tensor  # from the read, then from the write
    mean_ptr: tl.tensor


@triton.jit
def pass_gradients(flow: Backflow, row: Row, span: Span, TILING: tl.constexpr) -> None:
    pass_on(flow.grad_new_ptr, flow.grad_old_ptr, span, TILING)
    copy_weights(row.grad_new_read_ptr, row.grad_old_read_ptr, TILING.heads, span, TILING)
    copy_weights(row.grad_new_write_ptr, row.grad_old_write_ptr, TILING.heads, span, TILING)


@triton.jit
def back_to_read_weights(
    step: Step, flow: Backflow, row: Row, span: Span, TABLE: tl.constexpr, TILING: tl.constexpr
) -> None:
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = write_tile(load_tile(flow.memory_ptr, tile), step, tile, TABLE, TILING)
        store_cosines(row.cosines_ptr, memory, row.heads.keys_ptr, EPS, tile, TILING)
        store_dots(row.grad_weights_ptr, memory, flow.grad_reads_ptr, tile, TILING)
    post_mean_grad(row.mean_ptr, row.read, span, TILING)


@triton.jit
def back_to_cosines(
    step: Step, row: Row, span: Span, TABLE: tl.constexpr, TILING: tl.constexpr
) -> None:
    strength = strength_of(step, TABLE, TILING)
    grad_strength = weigh_span_backward(
        row.grad_cosines_ptr, row.read, row.mean_ptr, row.cosines_ptr, strength, 0.0, span, TILING
    )
    store_share(grad_strength, TABLE.strength, step, span, TABLE)


@triton.jit
def back_to_memory(
    held: tl.tensor,
    step: Step,
    flow: Backflow,
    row: Row,
    span: Span,
    TABLE: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    """Through the cosines and the read to the new memory, and from there through the write."""
    HEADS: tl.constexpr = TILING.heads
    keys_ptr, read_ptr, write = row.heads
    grad_unit_keys, grad_values = zero_vectors(HEADS, TILING), zero_vectors(HEADS, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = write_tile(load_tile(flow.memory_ptr, tile), step, tile, TABLE, TILING)
        grad, grad_unit_keys = cosines_backward(
            grad_unit_keys, row.grad_cosines_ptr, memory, keys_ptr, EPS, tile, TILING
        )
        grad += fetch(held, flow.grad_new_ptr, tile, TILING)
        grad = add_outer(grad, read_ptr, flow.grad_reads_ptr, HEADS, tile, TILING)
        grad, grad_values = lrua_write_tile_backward(
            grad_values, row.grad_weights_ptr, grad, write, tile, TILING
        )
        held = put(held, flow.grad_old_ptr, tile, tl.where(step.reset, 0.0, grad), TILING)
    grad_keys = keys_backward(grad_unit_keys, keys_ptr, EPS, TILING)
    store_share(grad_values, TABLE.values, step, span, TABLE)
    if not TABLE.values.size:
        grad_keys += grad_values
    store_share(grad_keys, TABLE.keys, step, span, TABLE)
    grad_ptrs = row.grad_weights_ptr, row.grad_new_write_ptr, row.traced_write_ptr
    grad_gate = write_weights_backward(row.grad_old_read_ptr, grad_ptrs, write, span, TILING)
    store_share(grad_gate, TABLE.gate, step, span, TABLE)
    return held


@triton.jit
def backward_stage(
    STAGE: tl.constexpr,
    held: tl.tensor,
    step: Step,
    flow: Backflow,
    span: Span,
    TABLE: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    scratch_ptr, boards_ptr = step.buffers.own
    final, carried, traced = flow.grads.final, flow.grads.state, flow.grads.traced
    size = TILING.heads * span.slots
    weights_row = span.row * size
    scratch_ptr += 3 * weights_row
    grad_read_ptr = tl.where(step.last, final.read_weights, carried.read_weights) + weights_row
    traced_ptr = weights_at(traced.read_weights, step.now, step, TILING)
    heads = heads_at(step, None, TABLE, TILING)
    row = Row(
        heads,
        grad_read_ptr,
        carried.read_weights + weights_row,
        tl.where(step.last, final.write_weights, carried.write_weights) + weights_row,
        carried.write_weights + weights_row,
        weights_at(traced.write_weights, step.now, step, TILING),
        Upstream(heads.read_ptr, (scratch_ptr + 2 * size, grad_read_ptr, traced_ptr)),
        scratch_ptr,
        scratch_ptr + size,
        scratch_ptr + 2 * size,
        board_at(boards_ptr, span.row, span, TILING),
    )
    if STAGE == 2:
        activate_backward(flow.grad_interface_ptr, step, span, TABLE, TILING)
    elif step.hold:
        if STAGE == 0:
            pass_gradients(flow, row, span, TILING)
    elif STAGE == 0:
        back_to_read_weights(step, flow, row, span, TABLE, TILING)
    else:
        back_to_cosines(step, row, span, TABLE, TILING)
        held = back_to_memory(held, step, flow, row, span, TABLE, TILING)
        tl.debug_barrier()  # this gradient is updated in place
        for offset in range(0, TILING.span_slots, TILING.block_slots):  # no step uses the old ones
            store_block(row.grad_old_write_ptr, block_at(offset, span, TILING), 0.0)
    return held


class Backward(BackwardRun):
    device_functions: ClassVar = {"MEMORY_STAGE": backward_stage, "WRITE": write_tile}
    on_spans = True, True, False

    def __init__(self, call: Call, gradients: CallGradients) -> None:
        super().__init__(call, gradients)
        self.own = self.grid.per_slot(3), self.grid.boards(1)

    def stages(self) -> Stages:
        """With 32 numbers of each of three tiles, a thread would spill under the usual limit."""
        stages = super().stages()
        return stages._replace(registers=MAX_REGISTERS) if stages.warps == FEW_WARPS else stages
