"""LRUA's step back, in three stages that redo the step's write in registers.

It loads the memory twice, and loads and stores its gradient once. Each program leaves its share
of the controls' gradient in a partial sum laid out like the interface.
"""

from typing import Any, ClassVar, NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.contract import LRUASettings
from tritonmem_kernels.gpu.formulas.cosine import cosines_backward, keys_backward, store_cosines
from tritonmem_kernels.gpu.formulas.lrua_write import (
    lrua_write_tile_backward,
    write_weights_backward,
)
from tritonmem_kernels.gpu.formulas.products import add_outer, store_dots
from tritonmem_kernels.gpu.formulas.softmax import Upstream, post_mean_grad, weigh_span_backward
from tritonmem_kernels.gpu.interface import activate_backward
from tritonmem_kernels.gpu.lrua.heads import fields, strength_of, write_of, write_tile
from tritonmem_kernels.gpu.phases import Stages
from tritonmem_kernels.gpu.run import BackwardRun
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    copy_weights,
    load_tile,
    own_partial,
    store_block,
    store_matrix,
    store_scalars,
    tile_at,
    zero_vectors,
)
from tritonmem_kernels.gpu.runtime.tiling import FEW_WARPS, MAX_REGISTERS
from tritonmem_kernels.gpu.step import EPS, Backflow, Step, fetch, pass_on, put


class Row(NamedTuple):
    """One batch row's gradients of the weights, and scratch. Old and new may be the same."""

    grad_new_read_ptr: tl.tensor
    grad_old_read_ptr: tl.tensor
    grad_new_write_ptr: tl.tensor
    grad_old_write_ptr: tl.tensor
    grad_controls_ptr: tl.tensor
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
    step: Step, flow: Backflow, row: Row, span: Span, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = write_tile(load_tile(flow.memory_ptr, tile), step, tile, FIELDS, TILING)
        store_cosines(row.cosines_ptr, memory, step.controls_ptr, EPS, tile, TILING)
        store_dots(row.grad_weights_ptr, memory, flow.grad_reads_ptr, tile, TILING)
    upstream = Upstream(step.new_weights_ptr, (row.grad_weights_ptr, row.grad_new_read_ptr))
    post_mean_grad(row.mean_ptr, upstream, span, TILING)


@triton.jit
def back_to_cosines(
    step: Step, row: Row, span: Span, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    strength = strength_of(step, FIELDS, TILING)
    upstream = Upstream(step.new_weights_ptr, (row.grad_weights_ptr, row.grad_new_read_ptr))
    grad_strength = weigh_span_backward(
        row.grad_cosines_ptr, upstream, row.mean_ptr, row.cosines_ptr, strength, 0.0, span, TILING
    )
    if FIELDS.strength < FIELDS.gate:
        store_scalars(row.grad_controls_ptr + FIELDS.strength, grad_strength, TILING)


@triton.jit
def back_to_memory(
    held: tl.tensor,
    step: Step,
    flow: Backflow,
    row: Row,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    """Through the cosines and the read to the new memory, and from there through the write."""
    HEADS: tl.constexpr = TILING.heads
    write = write_of(step, step.choices_ptr, FIELDS, TILING)
    grad_unit_keys, grad_values = zero_vectors(HEADS, TILING), zero_vectors(HEADS, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = write_tile(load_tile(flow.memory_ptr, tile), step, tile, FIELDS, TILING)
        grad, grad_unit_keys = cosines_backward(
            grad_unit_keys, row.grad_cosines_ptr, memory, step.controls_ptr, EPS, tile, TILING
        )
        grad += fetch(held, flow.grad_new_ptr, tile, TILING)
        grad = add_outer(grad, step.new_weights_ptr, flow.grad_reads_ptr, HEADS, tile, TILING)
        grad, grad_values = lrua_write_tile_backward(
            grad_values, row.grad_weights_ptr, grad, write, tile, TILING
        )
        held = put(held, flow.grad_old_ptr, tile, tl.where(step.reset, 0.0, grad), TILING)
    grad_keys = keys_backward(grad_unit_keys, step.controls_ptr, EPS, TILING)
    if FIELDS.written < FIELDS.strength:
        store_matrix(row.grad_controls_ptr + FIELDS.written, grad_values, HEADS, TILING.width)
    else:
        grad_keys += grad_values
    store_matrix(row.grad_controls_ptr, grad_keys, HEADS, TILING.width)
    grad_gate = write_weights_backward(
        row.grad_old_read_ptr, row.grad_weights_ptr, row.grad_new_write_ptr, write, span, TILING
    )
    store_scalars(row.grad_controls_ptr + FIELDS.gate, grad_gate, TILING)
    return held


@triton.jit
def backward_stage(
    STAGE: tl.constexpr,
    held: tl.tensor,
    step: Step,
    flow: Backflow,
    own: tl.tuple,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    grad_final, grad_given, scratch_ptr, boards_ptr = own
    size = TILING.heads * span.slots
    weights_row = span.row * size
    scratch_ptr += 3 * weights_row
    row = Row(
        tl.where(step.last, grad_final[0], grad_given[0]) + weights_row,
        grad_given[0] + weights_row,
        tl.where(step.last, grad_final[1], grad_given[1]) + weights_row,
        grad_given[1] + weights_row,
        own_partial(flow.partial_ptr, span, FIELDS.size),
        scratch_ptr,
        scratch_ptr + size,
        scratch_ptr + 2 * size,
        board_at(boards_ptr, span.row, span, TILING),
    )
    if STAGE == 2:
        activate_backward(flow.grad_interface_ptr, flow.partial_ptr, step, span, FIELDS, TILING)
    elif step.hold:
        if STAGE == 0:
            pass_gradients(flow, row, span, TILING)
    elif STAGE == 0:
        back_to_read_weights(step, flow, row, span, FIELDS, TILING)
    else:
        back_to_cosines(step, row, span, FIELDS, TILING)
        held = back_to_memory(held, step, flow, row, span, FIELDS, TILING)
        tl.debug_barrier()  # this gradient is updated in place
        for offset in range(0, TILING.span_slots, TILING.block_slots):  # no step uses the old ones
            store_block(row.grad_old_write_ptr, block_at(offset, span, TILING), 0.0)
    return held


class Backward(BackwardRun):
    device_functions: ClassVar = {"MEMORY_STAGE": backward_stage, "WRITE": write_tile}
    on_spans = True, True, False

    def __init__(self, settings: LRUASettings, *arguments: Any) -> None:
        super().__init__(fields(settings), *arguments)
        ends = tuple(self.grad_final[1:]), tuple(self.grad_state[1:])
        self.own = *ends, self.grid.per_slot(3), self.grid.boards(1)

    def stages(self) -> Stages:
        """With 32 numbers of each of three tiles, a thread would spill under the usual limit."""
        stages = super().stages()
        return stages._replace(registers=MAX_REGISTERS) if stages.warps == FEW_WARPS else stages
