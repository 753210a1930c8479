"""The NTM's step back, in five stages that recompute the addressing.

It loads the memory and its gradient twice each, and stores the gradient once. Each program leaves
its share of the controls' gradient in a partial sum laid out like the interface.
"""

from typing import Any, ClassVar, NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.contract import NTMSettings
from tritonmem_kernels.gpu.formulas.cosine import cosines_backward, keys_backward, store_cosines
from tritonmem_kernels.gpu.formulas.erase_add import erase_add_heads_backward, erase_tile
from tritonmem_kernels.gpu.formulas.interpolate import interpolate, interpolate_backward
from tritonmem_kernels.gpu.formulas.products import add_outer, with_dots
from tritonmem_kernels.gpu.formulas.sharpen import floored_log, floored_log_backward
from tritonmem_kernels.gpu.formulas.shift import convolve, convolve_backward, zero_taps
from tritonmem_kernels.gpu.formulas.softmax import (
    Upstream,
    load_upstream,
    mean_grad_of,
    post_mean_grad,
    post_summary,
    weigh,
    weigh_backward,
    weigh_span_backward,
)
from tritonmem_kernels.gpu.formulas.sums import sum_block
from tritonmem_kernels.gpu.interface import activate_backward
from tritonmem_kernels.gpu.ntm.heads import (
    INITIAL_CONTENTS,
    activate_shift_backward,
    exchange_heads,
    fields,
    gating_of,
    load_gated,
    weights_after_reset,
    write_of,
    write_tile,
)
from tritonmem_kernels.gpu.run import BackwardRun
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    load_block,
    load_scalars,
    load_tile,
    own_partial,
    store_block,
    store_columns,
    store_matrix,
    store_scalars,
    tile_at,
    zero_columns,
    zero_scalars,
    zero_vectors,
)
from tritonmem_kernels.gpu.step import EPS, Backflow, Step, after_reset, fetch, pass_on, put


class Scratch(NamedTuple):
    """One batch row's. Each array is named for what it holds first."""

    grad_controls_ptr: tl.tensor
    grad_state_ptr: tl.tensor  # of the weights, carried from step to step
    cosines_ptr: tl.tensor
    content_ptr: tl.tensor
    grad_weights_ptr: tl.tensor  # from the read and the write; then of the content weights
    grad_shifted_ptr: tl.tensor  # then of the cosines
    summary_ptr: tl.tensor
    sharpen_mean_ptr: tl.tensor
    content_mean_ptr: tl.tensor


@triton.jit
def back_to_weights(
    held: tl.tensor,
    step: Step,
    flow: Backflow,
    scratch: Scratch,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    """Back through the read and the write to the heads; the cosines are found on the way."""
    READERS: tl.constexpr = FIELDS.readers
    WRITERS: tl.constexpr = FIELDS.writers
    write = write_of(step, span.slots, FIELDS, TILING)
    grad_erase, grad_add = zero_vectors(WRITERS, TILING), zero_vectors(WRITERS, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = after_reset(load_tile(flow.memory_ptr, tile), INITIAL_CONTENTS, step, tile)
        grad = fetch(held, flow.grad_new_ptr, tile, TILING)
        store_cosines(scratch.cosines_ptr, memory, step.controls_ptr, EPS, tile, TILING)
        columns = zero_columns(TILING.heads, TILING)
        columns = with_dots(columns, memory, flow.grad_reads_ptr, READERS, TILING)
        columns, grad_erase, grad_add = erase_add_heads_backward(
            columns, READERS, grad_erase, grad_add, grad, memory, write, WRITERS, tile, TILING
        )
        store_columns(scratch.grad_weights_ptr, columns, TILING.heads, tile)
    store_matrix(scratch.grad_controls_ptr + FIELDS.erase, grad_erase, WRITERS, TILING.width)
    store_matrix(scratch.grad_controls_ptr + FIELDS.add, grad_add, WRITERS, TILING.width)
    strength = load_scalars(step.controls_ptr + FIELDS.strength, TILING)
    post_summary(scratch.summary_ptr, scratch.cosines_ptr, strength, span, TILING)
    upstream = Upstream(step.new_weights_ptr, (scratch.grad_weights_ptr, scratch.grad_state_ptr))
    post_mean_grad(scratch.sharpen_mean_ptr, upstream, span, TILING)


@triton.jit
def back_through_sharpening(
    step: Step, scratch: Scratch, span: Span, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    gating = gating_of(step, scratch.cosines_ptr, scratch.summary_ptr, span, FIELDS, TILING)
    shift_ptr = step.controls_ptr + FIELDS.shift
    gamma = load_scalars(step.controls_ptr + FIELDS.gamma, TILING)
    upstream = Upstream(step.new_weights_ptr, (scratch.grad_weights_ptr, scratch.grad_state_ptr))
    mean_grad = mean_grad_of(scratch.sharpen_mean_ptr, upstream, span, TILING)
    grad_gamma = zero_scalars(TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        content = weigh(load_block(scratch.cosines_ptr, block), gating.content)
        shifted = convolve(load_gated, gating, shift_ptr, FIELDS.taps, block, span, TILING)
        grad, weights = load_upstream(upstream, block)
        grad, terms = weigh_backward(grad, weights, mean_grad, floored_log(shifted), gamma)
        grad_gamma += sum_block(terms, block)
        store_block(scratch.content_ptr, block, content)
        store_block(scratch.grad_shifted_ptr, block, floored_log_backward(grad, shifted))
    store_scalars(scratch.grad_controls_ptr + FIELDS.gamma, grad_gamma, TILING)


@triton.jit
def back_through_shift_and_gate(
    step: Step, scratch: Scratch, span: Span, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    TAPS: tl.constexpr = FIELDS.taps
    gate = load_scalars(step.controls_ptr + FIELDS.gate, TILING)
    shift_ptr = step.controls_ptr + FIELDS.shift
    grad_gate, grad_shift = zero_scalars(TILING), zero_taps(TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        content = load_block(scratch.content_ptr, block)
        old = weights_after_reset(load_block(step.old_weights_ptr, block), step.reset, block.slot)
        gated = interpolate(gate, content, old)
        grad, grad_shift = convolve_backward(
            grad_shift, scratch.grad_shifted_ptr, gated, shift_ptr, TAPS, block, span, TILING
        )
        terms, grad_content, grad_old = interpolate_backward(grad, gate, content, old)
        grad_gate += sum_block(terms, block)
        store_block(scratch.grad_weights_ptr, block, grad_content)
        store_block(scratch.grad_state_ptr, block, tl.where(step.reset, 0.0, grad_old))
    store_scalars(scratch.grad_controls_ptr + FIELDS.gate, grad_gate, TILING)
    grad_shift = activate_shift_backward(grad_shift, step, FIELDS, TILING)
    store_matrix(scratch.grad_controls_ptr + FIELDS.shift, grad_shift, TILING.heads, TAPS)
    upstream = Upstream(scratch.content_ptr, (scratch.grad_weights_ptr,))
    post_mean_grad(scratch.content_mean_ptr, upstream, span, TILING)


@triton.jit
def back_to_memory(
    held: tl.tensor,
    step: Step,
    flow: Backflow,
    scratch: Scratch,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    """The memory's gradient: through the cosines, the erasure and the read."""
    READERS: tl.constexpr = FIELDS.readers
    grad_cosines_ptr, keys_ptr = scratch.grad_shifted_ptr, step.controls_ptr
    strength = load_scalars(step.controls_ptr + FIELDS.strength, TILING)
    upstream = Upstream(scratch.content_ptr, (scratch.grad_weights_ptr,))
    mean_ptr, cosines_ptr = scratch.content_mean_ptr, scratch.cosines_ptr
    grad_strength = weigh_span_backward(
        grad_cosines_ptr, upstream, mean_ptr, cosines_ptr, strength, 0.0, span, TILING
    )
    store_scalars(scratch.grad_controls_ptr + FIELDS.strength, grad_strength, TILING)
    write = write_of(step, span.slots, FIELDS, TILING)
    grad_unit_keys = zero_vectors(TILING.heads, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = after_reset(load_tile(flow.memory_ptr, tile), INITIAL_CONTENTS, step, tile)
        grad = fetch(held, flow.grad_new_ptr, tile, TILING)
        grad_compared, grad_unit_keys = cosines_backward(
            grad_unit_keys, grad_cosines_ptr, memory, keys_ptr, EPS, tile, TILING
        )
        grad = erase_tile(grad, write, None, FIELDS.writers, tile, TILING) + grad_compared
        grad = add_outer(grad, step.new_weights_ptr, flow.grad_reads_ptr, READERS, tile, TILING)
        held = put(held, flow.grad_old_ptr, tile, tl.where(step.reset, 0.0, grad), TILING)
    grad_keys = keys_backward(grad_unit_keys, keys_ptr, EPS, TILING)
    store_matrix(scratch.grad_controls_ptr, grad_keys, TILING.heads, TILING.width)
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
    scratch_ptr += span.row * 5 * size
    boards_ptr = board_at(boards_ptr, 4 * span.row, span, TILING)
    scratch = Scratch(
        own_partial(flow.partial_ptr, span, FIELDS.size),
        scratch_ptr,
        scratch_ptr + size,
        scratch_ptr + 2 * size,
        scratch_ptr + 3 * size,
        scratch_ptr + 4 * size,
        boards_ptr,
        board_at(boards_ptr, 2, span, TILING),
        board_at(boards_ptr, 3, span, TILING),
    )
    if STAGE == 0 and step.last:
        exchange_heads(scratch.grad_state_ptr, grad_final, True, span, FIELDS, TILING)

    if STAGE == 4:
        activate_backward(flow.grad_interface_ptr, flow.partial_ptr, step, span, FIELDS, TILING)
    elif step.hold:
        if STAGE == 0:
            pass_on(flow.grad_new_ptr, flow.grad_old_ptr, span, TILING)
    elif STAGE == 0:
        back_to_weights(held, step, flow, scratch, span, FIELDS, TILING)
    elif STAGE == 1:
        back_through_sharpening(step, scratch, span, FIELDS, TILING)
    elif STAGE == 2:
        back_through_shift_and_gate(step, scratch, span, FIELDS, TILING)
    else:
        held = back_to_memory(held, step, flow, scratch, span, FIELDS, TILING)

    if STAGE == 3 and step.first:
        exchange_heads(scratch.grad_state_ptr, grad_given, False, span, FIELDS, TILING)
    return held


class Backward(BackwardRun):
    device_functions: ClassVar = {"MEMORY_STAGE": backward_stage, "WRITE": write_tile}
    on_spans = True, True, True, True, False

    def __init__(self, settings: NTMSettings, *arguments: Any) -> None:
        super().__init__(fields(settings), *arguments)
        ends = tuple(self.grad_final[1:]), tuple(self.grad_state[1:])
        self.own = *ends, self.grid.per_slot(5), self.grid.boards(4)
