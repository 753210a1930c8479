"""The NTM's step forward, in five stages. It loads the memory twice and stores it once."""

from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.contract import NTMSettings
from tritonmem_kernels.gpu.formulas.cosine import store_cosines
from tritonmem_kernels.gpu.formulas.products import add_reads
from tritonmem_kernels.gpu.formulas.sharpen import floored_log
from tritonmem_kernels.gpu.formulas.shift import convolve
from tritonmem_kernels.gpu.formulas.softmax import combine_summaries, post_summary, weigh_span
from tritonmem_kernels.gpu.interface import activate, store_reads
from tritonmem_kernels.gpu.ntm.heads import (
    INITIAL_CONTENTS,
    activate_shift,
    exchange_heads,
    fields,
    gating_of,
    load_gated,
    write_tile,
)
from tritonmem_kernels.gpu.run import (
    EPS,
    ForwardRun,
    Step,
    after_reset,
    empty_record,
    memory_at,
    step_at,
    step_kernel,
)
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    copy_memory,
    copy_weights,
    load_scalars,
    load_tile,
    own_partial,
    own_span,
    store_block,
    store_matrix,
    store_tile,
    tile_at,
    zero_vectors,
)


class Scratch(NamedTuple):
    cosines_ptr: tl.tensor
    logs_ptr: tl.tensor  # of the shifted weights
    content_summary_ptr: tl.tensor
    sharpen_summary_ptr: tl.tensor


@triton.jit
def compare(
    old_ptr: tl.tensor,
    step: Step,
    scratch: Scratch,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = after_reset(load_tile(old_ptr, tile), INITIAL_CONTENTS, step, tile)
        store_cosines(scratch.cosines_ptr, memory, step.controls_ptr, EPS, tile, TILING)
    strength = load_scalars(step.controls_ptr + FIELDS.strength, TILING)
    post_summary(scratch.content_summary_ptr, scratch.cosines_ptr, strength, span, TILING)


@triton.jit
def gate_and_shift(
    step: Step, scratch: Scratch, span: Span, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    TAPS: tl.constexpr = FIELDS.taps
    gating = gating_of(step, scratch.cosines_ptr, scratch.content_summary_ptr, FIELDS, TILING)
    shift_ptr = step.controls_ptr + FIELDS.shift
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        shifted = convolve(load_gated, gating, shift_ptr, 1, TAPS, block, span, TILING)
        store_block(scratch.logs_ptr, block, floored_log(shifted))
    gamma = load_scalars(step.controls_ptr + FIELDS.gamma, TILING)
    post_summary(scratch.sharpen_summary_ptr, scratch.logs_ptr, gamma, span, TILING)


@triton.jit
def read_and_write(
    old_ptr: tl.tensor,
    new_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    step: Step,
    scratch: Scratch,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    READERS: tl.constexpr = FIELDS.readers
    gamma = load_scalars(step.controls_ptr + FIELDS.gamma, TILING)
    sharpening = combine_summaries(scratch.sharpen_summary_ptr, gamma, TILING)
    weigh_span(step.new_weights_ptr, scratch.logs_ptr, sharpening, span, TILING)
    tl.debug_barrier()
    reads = zero_vectors(READERS, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = after_reset(load_tile(old_ptr, tile), INITIAL_CONTENTS, step, tile)
        reads = add_reads(reads, memory, step.new_weights_ptr, READERS, tile)
        store_tile(new_ptr, tile, write_tile(memory, step, None, tile, FIELDS, TILING))
    partial_ptr = own_partial(partial_ptr, span, READERS * TILING.width)
    store_matrix(partial_ptr, reads, READERS, TILING.width)


@step_kernel
def ntm_forward_kernel(
    t: tl.tensor,
    steps: tl.tensor,
    kept_steps: tl.tensor,
    interface_ptr: tl.tensor,
    modes_ptr: tl.tensor,
    controls_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    old_ptr: tl.tensor,
    old_copy: tl.tensor,
    new_ptr: tl.tensor,
    new_copy: tl.tensor,
    reads_ptr: tl.tensor,
    step_stride: tl.tensor,
    row_stride: tl.tensor,
    partial_ptr: tl.tensor,
    given_read_ptr: tl.tensor,
    given_write_ptr: tl.tensor,
    final_read_ptr: tl.tensor,
    final_write_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    FIELDS: tl.constexpr,
    slots: tl.tensor,
    TILING: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    step = step_at(t, kept_steps, modes_ptr, controls_ptr, weights_ptr, span, FIELDS, TILING)
    old_ptr = memory_at(old_ptr, old_copy, span, TILING)
    new_ptr = memory_at(new_ptr, new_copy, span, TILING)
    reads_ptr += t.to(tl.int64) * step_stride + span.row * row_stride
    scratch_ptr += span.row * 2 * TILING.heads * slots
    boards_ptr = board_at(boards_ptr, 4 * span.row, TILING)
    scratch = Scratch(
        scratch_ptr, scratch_ptr + TILING.heads * slots, boards_ptr, board_at(boards_ptr, 2, TILING)
    )
    old_weights_ptr, new_weights_ptr = step.old_weights_ptr, step.new_weights_ptr
    if FIRST == 0 and t == 0:
        exchange_heads(old_weights_ptr, given_read_ptr, given_write_ptr, True, span, FIELDS, TILING)
    for stage in tl.static_range(FIRST, STOP):
        if stage == 0:
            activate(interface_ptr, step, FIELDS, TILING)
            activate_shift(interface_ptr, step, FIELDS, TILING)
        elif stage == 4:
            store_reads(reads_ptr, partial_ptr, step, span, FIELDS, TILING)
        elif step.hold:
            if stage == 1:
                copy_memory(old_ptr, new_ptr, span, TILING)
                copy_weights(old_weights_ptr, new_weights_ptr, TILING.heads, span, TILING)
        elif stage == 1:
            compare(old_ptr, step, scratch, span, FIELDS, TILING)
        elif stage == 2:
            gate_and_shift(step, scratch, span, FIELDS, TILING)
        else:
            read_and_write(old_ptr, new_ptr, partial_ptr, step, scratch, span, FIELDS, TILING)
        tl.debug_barrier()
    if STOP == 5 and t == steps - 1:
        exchange_heads(
            new_weights_ptr, final_read_ptr, final_write_ptr, False, span, FIELDS, TILING
        )


def allocate_record(settings: NTMSettings, interface: Tensor, keep: bool) -> list[Tensor]:
    heads = settings.read_heads + settings.write_heads
    return empty_record(interface, keep, settings.slots, settings.width, heads, choices=0)


class Forward(ForwardRun):
    def __init__(
        self,
        settings: NTMSettings,
        state: Sequence[Tensor],
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
        keep: bool,
        reads: Tensor,
    ) -> None:
        super().__init__(state, interface, modes, record, reads)
        scratch = self.grid.per_slot(2), self.grid.boards(4)
        self.arguments = *self.given, *self.final[1:], *scratch, fields(settings)

    def step(self, t: int) -> None:
        self.launch(ntm_forward_kernel, 5, t, *self.arguments)
