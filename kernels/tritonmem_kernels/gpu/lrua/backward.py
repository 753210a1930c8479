"""LRUA's step back, in three stages that redo the step's write in registers.

It loads the memory twice, and loads and stores its gradient once. Each program leaves its share
of the controls' gradient in a partial sum laid out like the interface.
"""

from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.contract import LRUASettings
from tritonmem_kernels.gpu.formulas.cosine import cosines_backward, keys_backward, store_cosines
from tritonmem_kernels.gpu.formulas.lrua_write import (
    lrua_write_tile_backward,
    write_weights_backward,
)
from tritonmem_kernels.gpu.formulas.products import add_outer, store_dots
from tritonmem_kernels.gpu.formulas.softmax import post_mean_grad, weigh_span_backward
from tritonmem_kernels.gpu.interface import activate_backward
from tritonmem_kernels.gpu.lrua.heads import fields, strength_of, write_of, write_tile
from tritonmem_kernels.gpu.run import EPS, BackwardRun, Step, memory_at, step_at, step_kernel
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    copy_memory,
    copy_weights,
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


class Row(NamedTuple):
    """One batch row's data. The gradients of old and new may be the same."""

    memory_ptr: tl.tensor
    grad_new_ptr: tl.tensor
    grad_old_ptr: tl.tensor
    grad_new_read_ptr: tl.tensor
    grad_old_read_ptr: tl.tensor
    grad_new_write_ptr: tl.tensor
    grad_old_write_ptr: tl.tensor
    grad_reads_ptr: tl.tensor
    grad_controls_ptr: tl.tensor
    cosines_ptr: tl.tensor
    grad_cosines_ptr: tl.tensor
    grad_weights_ptr: tl.tensor  # of the read weights, then of the write weights
    mean_ptr: tl.tensor


@triton.jit
def pass_gradients(row: Row, span: Span, TILING: tl.constexpr) -> None:
    copy_memory(row.grad_new_ptr, row.grad_old_ptr, span, TILING)
    copy_weights(row.grad_new_read_ptr, row.grad_old_read_ptr, TILING.heads, span, TILING)
    copy_weights(row.grad_new_write_ptr, row.grad_old_write_ptr, TILING.heads, span, TILING)


@triton.jit
def back_to_read_weights(
    row: Row,
    step: Step,
    choices_ptr: tl.tensor,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    out_ptr, base_ptr = row.grad_weights_ptr, row.grad_new_read_ptr
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        old = load_tile(row.memory_ptr, tile)
        memory = write_tile(old, step, choices_ptr, tile, FIELDS, TILING)
        store_cosines(row.cosines_ptr, memory, step.controls_ptr, EPS, tile, TILING)
        store_dots(out_ptr, base_ptr, memory, row.grad_reads_ptr, TILING.heads, tile, TILING)
    post_mean_grad(row.mean_ptr, out_ptr, step.new_weights_ptr, span, TILING)


@triton.jit
def back_to_cosines(
    row: Row, step: Step, span: Span, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    strength = strength_of(step, FIELDS, TILING)
    grad_strength = weigh_span_backward(
        row.grad_cosines_ptr,
        row.grad_weights_ptr,
        step.new_weights_ptr,
        row.mean_ptr,
        row.cosines_ptr,
        strength,
        0.0,
        span,
        TILING,
    )
    if FIELDS.strength < FIELDS.gate:
        store_scalars(row.grad_controls_ptr + FIELDS.strength, grad_strength, TILING)


@triton.jit
def back_to_memory(
    row: Row,
    step: Step,
    choices_ptr: tl.tensor,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    """Through the cosines and the read to the new memory, and from there through the write."""
    HEADS: tl.constexpr = TILING.heads
    write = write_of(step, choices_ptr, FIELDS, TILING)
    grad_unit_keys, grad_values = zero_vectors(HEADS, TILING), zero_vectors(HEADS, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        old, grad = load_tile(row.memory_ptr, tile), load_tile(row.grad_new_ptr, tile)
        memory = write_tile(old, step, choices_ptr, tile, FIELDS, TILING)
        grad_compared, grad_unit_keys = cosines_backward(
            grad_unit_keys, row.grad_cosines_ptr, memory, step.controls_ptr, EPS, tile, TILING
        )
        grad += grad_compared
        grad = add_outer(grad, step.new_weights_ptr, row.grad_reads_ptr, HEADS, tile, TILING)
        grad, grad_values = lrua_write_tile_backward(
            grad_values, row.grad_weights_ptr, row.grad_new_write_ptr, grad, write, tile, TILING
        )
        store_tile(row.grad_old_ptr, tile, tl.where(step.reset, 0.0, grad))
    grad_keys = keys_backward(grad_unit_keys, step.controls_ptr, EPS, TILING)
    if FIELDS.written < FIELDS.strength:
        store_matrix(row.grad_controls_ptr + FIELDS.written, grad_values, HEADS, TILING.width)
    else:
        grad_keys += grad_values
    store_matrix(row.grad_controls_ptr, grad_keys, HEADS, TILING.width)
    share = write_weights_backward(row.grad_old_read_ptr, row.grad_weights_ptr, write, span, TILING)
    store_scalars(row.grad_controls_ptr + FIELDS.gate, share, TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):  # no step uses the old ones
        store_block(row.grad_old_write_ptr, block_at(offset, span, TILING), 0.0)


@step_kernel
def lrua_backward_kernel(
    t: tl.tensor,
    steps: tl.tensor,
    interface_ptr: tl.tensor,
    modes_ptr: tl.tensor,
    controls_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    old_ptr: tl.tensor,
    old_copy: tl.tensor,
    grad_reads_ptr: tl.tensor,
    step_stride: tl.tensor,
    row_stride: tl.tensor,
    grad_interface_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    grad_new_ptr: tl.tensor,
    grad_new_read_ptr: tl.tensor,
    grad_new_write_ptr: tl.tensor,
    grad_old_ptr: tl.tensor,
    grad_old_read_ptr: tl.tensor,
    grad_old_write_ptr: tl.tensor,
    choices_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    FIELDS: tl.constexpr,
    slots: tl.tensor,
    TILING: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    step = step_at(t, steps, modes_ptr, controls_ptr, weights_ptr, span, FIELDS, TILING)
    size = TILING.heads * slots
    weights_row = span.row * size
    scratch_ptr += 3 * weights_row
    row = Row(
        memory_at(old_ptr, old_copy, span, TILING),
        memory_at(grad_new_ptr, 0, span, TILING),
        memory_at(grad_old_ptr, 0, span, TILING),
        grad_new_read_ptr + weights_row,
        grad_old_read_ptr + weights_row,
        grad_new_write_ptr + weights_row,
        grad_old_write_ptr + weights_row,
        grad_reads_ptr + t.to(tl.int64) * step_stride + span.row * row_stride,
        own_partial(partial_ptr, span, FIELDS.size),
        scratch_ptr,
        scratch_ptr + size,
        scratch_ptr + 2 * size,
        board_at(boards_ptr, span.row, TILING),
    )
    for stage in tl.static_range(FIRST, STOP):
        if stage == 2:
            activate_backward(
                grad_interface_ptr, partial_ptr, interface_ptr, step, span, FIELDS, TILING
            )
        elif step.hold:
            if stage == 0:
                pass_gradients(row, span, TILING)
        elif stage == 0:
            back_to_read_weights(row, step, choices_ptr, span, FIELDS, TILING)
        else:
            back_to_cosines(row, step, span, FIELDS, TILING)
            back_to_memory(row, step, choices_ptr, span, FIELDS, TILING)
        tl.debug_barrier()


class Backward(BackwardRun):
    def __init__(
        self,
        settings: LRUASettings,
        state: Sequence[Tensor],
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
        grad_final: Sequence[Tensor],
        grad_reads: Tensor,
        grad_interface: Tensor,
    ) -> None:
        super().__init__(state, interface, modes, record, grad_final, grad_reads, grad_interface)
        self.fields = fields(settings)
        self.scratch = self.grid.per_slot(3), self.grid.boards(1)

    def replay(self, start: int, stop: int) -> None:
        self.launch_replay(write_tile, start, stop, self.record.choices, self.fields)

    def step(self, t: int) -> None:
        self.launch(lrua_backward_kernel, 3, t, self.record.choices, *self.scratch, self.fields)
