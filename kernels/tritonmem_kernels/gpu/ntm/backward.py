"""The NTM's step back, in five stages that recompute the addressing.

It loads the memory and its gradient twice each, and stores the gradient once. Each program leaves
its share of the controls' gradient in a partial sum laid out like the interface.
"""

from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.contract import NTMSettings
from tritonmem_kernels.gpu.formulas.cosine import cosines_backward, keys_backward, store_cosines
from tritonmem_kernels.gpu.formulas.erase_add import erase_add_heads_backward, erase_tile
from tritonmem_kernels.gpu.formulas.interpolate import interpolate_backward
from tritonmem_kernels.gpu.formulas.products import add_outer, store_dots
from tritonmem_kernels.gpu.formulas.sharpen import floored_log, floored_log_backward
from tritonmem_kernels.gpu.formulas.shift import add_grad_shift, convolve, zero_taps
from tritonmem_kernels.gpu.formulas.softmax import (
    combine_mean_grad,
    post_mean_grad,
    post_summary,
    weigh_backward,
    weigh_span_backward,
)
from tritonmem_kernels.gpu.interface import activate_backward
from tritonmem_kernels.gpu.ntm.heads import (
    INITIAL_CONTENTS,
    activate_shift_backward,
    exchange_heads,
    fields,
    gate_inputs,
    gating_of,
    load_gated,
    write_of,
    write_tile,
)
from tritonmem_kernels.gpu.run import (
    EPS,
    BackwardRun,
    Step,
    after_reset,
    memory_at,
    step_at,
    step_kernel,
)
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    copy_memory,
    load_block,
    load_scalars,
    load_tile,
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


class Row(NamedTuple):
    """One batch row's data. The scratch is named for what it holds first."""

    memory_ptr: tl.tensor
    grad_new_ptr: tl.tensor
    grad_old_ptr: tl.tensor
    grad_reads_ptr: tl.tensor
    grad_controls_ptr: tl.tensor
    grad_state_ptr: tl.tensor  # of the weights, carried from step to step
    cosines_ptr: tl.tensor
    content_ptr: tl.tensor
    grad_weights_ptr: tl.tensor  # then of the content weights
    grad_shifted_ptr: tl.tensor  # then of the cosines
    summary_ptr: tl.tensor
    sharpen_mean_ptr: tl.tensor
    content_mean_ptr: tl.tensor


@triton.jit
def back_to_weights(
    row: Row, step: Step, span: Span, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    """Back through the read and the write to the heads; the cosines are found on the way."""
    READERS: tl.constexpr = FIELDS.readers
    WRITERS: tl.constexpr = FIELDS.writers
    write = write_of(step, span.slots, FIELDS, TILING)
    out_ptr, base_ptr = row.grad_weights_ptr, row.grad_state_ptr
    write_out_ptr, write_base_ptr = out_ptr + READERS * span.slots, base_ptr + READERS * span.slots
    grad_erase, grad_add = zero_vectors(WRITERS, TILING), zero_vectors(WRITERS, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = after_reset(load_tile(row.memory_ptr, tile), INITIAL_CONTENTS, step, tile)
        grad = load_tile(row.grad_new_ptr, tile)
        store_cosines(row.cosines_ptr, memory, step.controls_ptr, EPS, tile, TILING)
        store_dots(out_ptr, base_ptr, memory, row.grad_reads_ptr, READERS, tile, TILING)
        grad_erase, grad_add = erase_add_heads_backward(
            grad_erase,
            grad_add,
            write_out_ptr,
            write_base_ptr,
            grad,
            memory,
            write,
            WRITERS,
            tile,
            TILING,
        )
    store_matrix(row.grad_controls_ptr + FIELDS.erase, grad_erase, WRITERS, TILING.width)
    store_matrix(row.grad_controls_ptr + FIELDS.add, grad_add, WRITERS, TILING.width)
    strength = load_scalars(step.controls_ptr + FIELDS.strength, TILING)
    post_summary(row.summary_ptr, row.cosines_ptr, strength, span, TILING)
    post_mean_grad(row.sharpen_mean_ptr, out_ptr, step.new_weights_ptr, span, TILING)


@triton.jit
def back_through_sharpening(
    row: Row, step: Step, span: Span, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    TAPS: tl.constexpr = FIELDS.taps
    gating = gating_of(step, row.cosines_ptr, row.summary_ptr, FIELDS, TILING)
    shift_ptr = step.controls_ptr + FIELDS.shift
    gamma = load_scalars(step.controls_ptr + FIELDS.gamma, TILING)
    mean_grad = combine_mean_grad(row.sharpen_mean_ptr, TILING)
    grad_gamma, grad_shift = zero_scalars(TILING), zero_taps(TAPS, TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        shifted = convolve(load_gated, gating, shift_ptr, 1, TAPS, block, span, TILING)
        grad = load_block(row.grad_weights_ptr, block)
        weights = load_block(step.new_weights_ptr, block)
        grad, terms = weigh_backward(grad, weights, mean_grad, floored_log(shifted), gamma)
        grad_gamma += sum_block(terms, block)
        grad = floored_log_backward(grad, shifted)
        grad_shift = add_grad_shift(grad_shift, grad, load_gated, gating, TAPS, block, span)
        store_block(row.grad_shifted_ptr, block, grad)
    store_scalars(row.grad_controls_ptr + FIELDS.gamma, grad_gamma, TILING)
    grad_shift = activate_shift_backward(grad_shift, step, FIELDS, TILING)
    store_matrix(row.grad_controls_ptr + FIELDS.shift, grad_shift, TILING.heads, TAPS)


@triton.jit
def back_through_shift_and_gate(
    row: Row, step: Step, span: Span, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    TAPS: tl.constexpr = FIELDS.taps
    gating = gating_of(step, row.cosines_ptr, row.summary_ptr, FIELDS, TILING)
    shift_ptr = step.controls_ptr + FIELDS.shift
    grad_gate = zero_scalars(TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        grad = convolve(load_block, row.grad_shifted_ptr, shift_ptr, -1, TAPS, block, span, TILING)
        content, old = gate_inputs(gating, block)
        terms, grad_content, grad_old = interpolate_backward(grad, gating.gate, content, old)
        grad_gate += sum_block(terms, block)
        store_block(row.content_ptr, block, content)
        store_block(row.grad_weights_ptr, block, grad_content)
        store_block(row.grad_state_ptr, block, tl.where(step.reset, 0.0, grad_old))
    store_scalars(row.grad_controls_ptr + FIELDS.gate, grad_gate, TILING)
    post_mean_grad(row.content_mean_ptr, row.grad_weights_ptr, row.content_ptr, span, TILING)


@triton.jit
def back_to_memory(
    row: Row, step: Step, span: Span, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    """The memory's gradient: through the cosines, the erasure and the read."""
    READERS: tl.constexpr = FIELDS.readers
    grad_cosines_ptr, keys_ptr = row.grad_shifted_ptr, step.controls_ptr
    strength = load_scalars(step.controls_ptr + FIELDS.strength, TILING)
    grad_strength = weigh_span_backward(
        grad_cosines_ptr,
        row.grad_weights_ptr,
        row.content_ptr,
        row.content_mean_ptr,
        row.cosines_ptr,
        strength,
        0.0,
        span,
        TILING,
    )
    store_scalars(row.grad_controls_ptr + FIELDS.strength, grad_strength, TILING)
    write = write_of(step, span.slots, FIELDS, TILING)
    grad_unit_keys = zero_vectors(TILING.heads, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = after_reset(load_tile(row.memory_ptr, tile), INITIAL_CONTENTS, step, tile)
        grad = load_tile(row.grad_new_ptr, tile)
        grad_compared, grad_unit_keys = cosines_backward(
            grad_unit_keys, grad_cosines_ptr, memory, keys_ptr, EPS, tile, TILING
        )
        grad = erase_tile(grad, write, None, FIELDS.writers, tile, TILING)
        grad = add_outer(grad, step.new_weights_ptr, row.grad_reads_ptr, READERS, tile, TILING)
        store_tile(row.grad_old_ptr, tile, tl.where(step.reset, 0.0, grad + grad_compared))
    grad_keys = keys_backward(grad_unit_keys, keys_ptr, EPS, TILING)
    store_matrix(row.grad_controls_ptr, grad_keys, TILING.heads, TILING.width)


@step_kernel
def ntm_backward_kernel(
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
    final_read_ptr: tl.tensor,
    final_write_ptr: tl.tensor,
    grad_old_ptr: tl.tensor,
    given_read_ptr: tl.tensor,
    given_write_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    FIELDS: tl.constexpr,
    slots: tl.tensor,
    TILING: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
) -> None:
    """`final_*` and `given_*` are the gradients of the weights at the sequence's two ends."""
    span = own_span(slots, TILING)
    step = step_at(t, steps, modes_ptr, controls_ptr, weights_ptr, span, FIELDS, TILING)
    size = TILING.heads * slots
    scratch_ptr += span.row * 5 * size
    boards_ptr = board_at(boards_ptr, 4 * span.row, TILING)
    row = Row(
        memory_at(old_ptr, old_copy, span, TILING),
        memory_at(grad_new_ptr, 0, span, TILING),
        memory_at(grad_old_ptr, 0, span, TILING),
        grad_reads_ptr + t.to(tl.int64) * step_stride + span.row * row_stride,
        own_partial(partial_ptr, span, FIELDS.size),
        scratch_ptr,
        scratch_ptr + size,
        scratch_ptr + 2 * size,
        scratch_ptr + 3 * size,
        scratch_ptr + 4 * size,
        boards_ptr,
        board_at(boards_ptr, 2, TILING),
        board_at(boards_ptr, 3, TILING),
    )
    if FIRST == 0 and t == steps - 1:
        exchange_heads(scratch_ptr, final_read_ptr, final_write_ptr, True, span, FIELDS, TILING)
    for stage in tl.static_range(FIRST, STOP):
        if stage == 4:
            activate_backward(
                grad_interface_ptr, partial_ptr, interface_ptr, step, span, FIELDS, TILING
            )
        elif step.hold:
            if stage == 0:
                copy_memory(row.grad_new_ptr, row.grad_old_ptr, span, TILING)
        elif stage == 0:
            back_to_weights(row, step, span, FIELDS, TILING)
        elif stage == 1:
            back_through_sharpening(row, step, span, FIELDS, TILING)
        elif stage == 2:
            back_through_shift_and_gate(row, step, span, FIELDS, TILING)
        else:
            back_to_memory(row, step, span, FIELDS, TILING)
        tl.debug_barrier()
    if STOP == 5 and t == 0:
        exchange_heads(scratch_ptr, given_read_ptr, given_write_ptr, False, span, FIELDS, TILING)


class Backward(BackwardRun):
    def __init__(
        self,
        settings: NTMSettings,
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
        self.scratch = self.grid.per_slot(5), self.grid.boards(4)

    def replay(self, start: int, stop: int) -> None:
        self.launch_replay(write_tile, start, stop, None, self.fields)

    def step(self, t: int) -> None:
        self.launch(ntm_backward_kernel, 5, t, *self.scratch, self.fields)
