"""The NTM's step back, in five stages that recompute the addressing.

It loads the memory and its gradient twice each, and stores the gradient once. Each program leaves
its share of the controls' gradient in a partial sum laid out like the interface.
"""

from typing import ClassVar, NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.contract import Call, CallGradients
from tritonmem_kernels.gpu.formulas.cosine import cosines_backward, keys_backward, store_cosines
from tritonmem_kernels.gpu.formulas.erase_add import erase_add_heads_backward, erase_tile
from tritonmem_kernels.gpu.formulas.interpolate import interpolate, interpolate_backward
from tritonmem_kernels.gpu.formulas.products import add_outer, with_dots
from tritonmem_kernels.gpu.formulas.sharpen import floored_log, floored_log_backward
from tritonmem_kernels.gpu.formulas.shift import convolve, convolve_backward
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
from tritonmem_kernels.gpu.interface import activate_backward, load_control, store_share
from tritonmem_kernels.gpu.memories.ntm.heads import (
    Heads,
    gamma_of,
    gating_of,
    heads_at,
    joined,
    load_gated,
    weights_after_reset,
    write_tile,
)
from tritonmem_kernels.gpu.runs import BackwardRun
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    copy_weights,
    load_block,
    load_tile,
    store_block,
    store_columns,
    tile_at,
    zero_columns,
    zero_rows,
    zero_scalars,
    zero_vectors,
)
from tritonmem_kernels.gpu.step import EPS, Backflow, Step, after_reset, fetch, pass_on, put


class Row(NamedTuple):
    """One batch row's. Each array of scratch is named for what it holds first."""

    heads: Heads
    carried_ptr: tl.tensor  # the weights' gradient, from step to step
    sharpened: Upstream  # the new weights, and their gradient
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
    row: Row,
    span: Span,
    TABLE: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    """Back through the read and the write to the heads; the cosines are found on the way."""
    WRITERS: tl.constexpr = TABLE.erase.heads
    READERS: tl.constexpr = TILING.heads - WRITERS
    keys_ptr, write = row.heads.keys_ptr, row.heads.write
    grad_erase, grad_add = zero_vectors(WRITERS, TILING), zero_vectors(WRITERS, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = after_reset(load_tile(flow.memory_ptr, tile), TABLE.initial.contents, step, tile)
        grad = fetch(held, flow.grad_new_ptr, tile, TILING)
        store_cosines(row.cosines_ptr, memory, keys_ptr, EPS, tile, TILING)
        columns = zero_columns(TILING.heads, TILING)
        columns = with_dots(columns, memory, flow.grad_reads_ptr, READERS, TILING)
        columns, grad_erase, grad_add = erase_add_heads_backward(
            columns, READERS, grad_erase, grad_add, grad, memory, write, WRITERS, tile, TILING
        )
        store_columns(row.grad_weights_ptr, columns, TILING.heads, tile)
    store_share(grad_erase, TABLE.erase, step, span, TABLE)
    store_share(grad_add, TABLE.add, step, span, TABLE)
    strength = load_control(step, TABLE.strength, TILING)
    post_summary(row.summary_ptr, row.cosines_ptr, strength, span, TILING)
    post_mean_grad(row.sharpen_mean_ptr, row.sharpened, span, TILING)


@triton.jit
def back_through_sharpening(
    step: Step, row: Row, span: Span, TABLE: tl.constexpr, TILING: tl.constexpr
) -> None:
    gating = gating_of(step, row.cosines_ptr, row.summary_ptr, span, TABLE, TILING)
    shift_ptr = step.controls_ptr + TABLE.shift.start
    gamma = gamma_of(step, TABLE, TILING)
    mean_grad = mean_grad_of(row.sharpen_mean_ptr, row.sharpened, span, TILING)
    grad_gamma = zero_scalars(TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        content = weigh(load_block(row.cosines_ptr, block), gating.content)
        shifted = convolve(load_gated, gating, shift_ptr, TABLE.shift.size, block, span, TILING)
        grad, weights = load_upstream(row.sharpened, block)
        grad, terms = weigh_backward(grad, weights, mean_grad, floored_log(shifted), gamma)
        grad_gamma += sum_block(terms, block)
        store_block(row.content_ptr, block, content)
        store_block(row.grad_shifted_ptr, block, floored_log_backward(grad, shifted))
    store_share(grad_gamma, TABLE.gamma, step, span, TABLE)


@triton.jit
def back_through_shift_and_gate(
    step: Step, row: Row, span: Span, TABLE: tl.constexpr, TILING: tl.constexpr
) -> None:
    TAPS: tl.constexpr = TABLE.shift.size
    gate = load_control(step, TABLE.gate, TILING)
    shift_ptr = step.controls_ptr + TABLE.shift.start
    grad_gate, grad_shift = zero_scalars(TILING), zero_rows(TAPS, TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        content = load_block(row.content_ptr, block)
        old = weights_after_reset(load_block(row.heads.old_ptr, block), block.slot, row.heads)
        gated = interpolate(gate, content, old)
        grad, grad_shift = convolve_backward(
            grad_shift, row.grad_shifted_ptr, gated, shift_ptr, TAPS, block, span, TILING
        )
        terms, grad_content, grad_old = interpolate_backward(grad, gate, content, old)
        grad_gate += sum_block(terms, block)
        store_block(row.grad_weights_ptr, block, grad_content)
        store_block(row.carried_ptr, block, tl.where(step.reset, 0.0, grad_old))
    store_share(grad_gate, TABLE.gate, step, span, TABLE)
    store_share(grad_shift, TABLE.shift, step, span, TABLE)
    upstream = Upstream(row.content_ptr, (row.grad_weights_ptr,))
    post_mean_grad(row.content_mean_ptr, upstream, span, TILING)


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
    """The memory's gradient: through the cosines, the erasure and the read."""
    WRITERS: tl.constexpr = TABLE.erase.heads
    READERS: tl.constexpr = TILING.heads - WRITERS
    grad_cosines_ptr, keys_ptr = row.grad_shifted_ptr, row.heads.keys_ptr
    strength = load_control(step, TABLE.strength, TILING)
    upstream = Upstream(row.content_ptr, (row.grad_weights_ptr,))
    mean_ptr, cosines_ptr = row.content_mean_ptr, row.cosines_ptr
    grad_strength = weigh_span_backward(
        grad_cosines_ptr, upstream, mean_ptr, cosines_ptr, strength, 0.0, span, TILING
    )
    store_share(grad_strength, TABLE.strength, step, span, TABLE)
    grad_unit_keys = zero_vectors(TILING.heads, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = after_reset(load_tile(flow.memory_ptr, tile), TABLE.initial.contents, step, tile)
        grad = fetch(held, flow.grad_new_ptr, tile, TILING)
        grad_compared, grad_unit_keys = cosines_backward(
            grad_unit_keys, grad_cosines_ptr, memory, keys_ptr, EPS, tile, TILING
        )
        grad = erase_tile(grad, row.heads.write, None, WRITERS, tile, TILING) + grad_compared
        grad = add_outer(grad, row.heads.new_ptr, flow.grad_reads_ptr, READERS, tile, TILING)
        held = put(held, flow.grad_old_ptr, tile, tl.where(step.reset, 0.0, grad), TILING)
    grad_keys = keys_backward(grad_unit_keys, keys_ptr, EPS, TILING)
    store_share(grad_keys, TABLE.keys, step, span, TABLE)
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
    size = TILING.heads * span.slots
    scratch_ptr += span.row * 4 * size
    boards_ptr = board_at(boards_ptr, 4 * span.row, span, TILING)
    carried_ptr = joined(flow.grads.state, step, TABLE, TILING)
    traced_ptr = flow.grads.traced.weights + step.now * size
    heads = heads_at(step, TABLE, TILING)
    row = Row(
        heads,
        carried_ptr,
        Upstream(heads.new_ptr, (scratch_ptr + 2 * size, carried_ptr, traced_ptr)),
        scratch_ptr,
        scratch_ptr + size,
        scratch_ptr + 2 * size,
        scratch_ptr + 3 * size,
        boards_ptr,
        board_at(boards_ptr, 2, span, TILING),
        board_at(boards_ptr, 3, span, TILING),
    )
    if STAGE == 0 and step.last:  # choosing between the two pointers instead would spill
        final_ptr = joined(flow.grads.final, step, TABLE, TILING)
        copy_weights(final_ptr, carried_ptr, TILING.heads, span, TILING)
        tl.debug_barrier()

    if STAGE == 4:
        activate_backward(flow.grad_interface_ptr, step, span, TABLE, TILING)
    elif step.hold:
        if STAGE == 0:
            pass_on(flow.grad_new_ptr, flow.grad_old_ptr, span, TILING)
    elif STAGE == 0:
        back_to_weights(held, step, flow, row, span, TABLE, TILING)
    elif STAGE == 1:
        back_through_sharpening(step, row, span, TABLE, TILING)
    elif STAGE == 2:
        back_through_shift_and_gate(step, row, span, TABLE, TILING)
    else:
        held = back_to_memory(held, step, flow, row, span, TABLE, TILING)
    return held


class Backward(BackwardRun):
    device_functions: ClassVar = {"MEMORY_STAGE": backward_stage, "WRITE": write_tile}
    on_spans = True, True, True, True, False

    def __init__(self, call: Call, gradients: CallGradients) -> None:
        super().__init__(call, gradients)
        self.own = self.grid.per_slot(4), self.grid.boards(4)
