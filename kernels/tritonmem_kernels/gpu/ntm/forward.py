"""The NTM's step forward, in five stages. It loads the memory twice and stores it once."""

from typing import Any, ClassVar, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.contract import NTMSettings
from tritonmem_kernels.gpu.formulas.cosine import store_cosines
from tritonmem_kernels.gpu.formulas.products import add_reads
from tritonmem_kernels.gpu.formulas.sharpen import floored_log
from tritonmem_kernels.gpu.formulas.shift import convolve
from tritonmem_kernels.gpu.formulas.softmax import post_summary, softmax_of, weigh_span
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
from tritonmem_kernels.gpu.run import ForwardRun, empty_record
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    copy_weights,
    load_scalars,
    own_partial,
    store_block,
    store_matrix,
    tile_at,
    zero_vectors,
)
from tritonmem_kernels.gpu.step import EPS, Flow, Step, after_reset, fetch, pass_on, put


class Scratch(NamedTuple):
    cosines_ptr: tl.tensor
    logs_ptr: tl.tensor  # of the shifted weights
    content_summary_ptr: tl.tensor
    sharpen_summary_ptr: tl.tensor


@triton.jit
def compare(
    held: tl.tensor,
    step: Step,
    flow: Flow,
    scratch: Scratch,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = after_reset(fetch(held, flow.old_ptr, tile, TILING), INITIAL_CONTENTS, step, tile)
        store_cosines(scratch.cosines_ptr, memory, step.controls_ptr, EPS, tile, TILING)
    strength = load_scalars(step.controls_ptr + FIELDS.strength, TILING)
    post_summary(scratch.content_summary_ptr, scratch.cosines_ptr, strength, span, TILING)


@triton.jit
def gate_and_shift(
    step: Step, scratch: Scratch, span: Span, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    gating = gating_of(step, scratch.cosines_ptr, scratch.content_summary_ptr, span, FIELDS, TILING)
    shift_ptr = step.controls_ptr + FIELDS.shift
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        shifted = convolve(load_gated, gating, shift_ptr, FIELDS.taps, block, span, TILING)
        store_block(scratch.logs_ptr, block, floored_log(shifted))
    gamma = load_scalars(step.controls_ptr + FIELDS.gamma, TILING)
    post_summary(scratch.sharpen_summary_ptr, scratch.logs_ptr, gamma, span, TILING)


@triton.jit
def read_and_write(
    held: tl.tensor,
    step: Step,
    flow: Flow,
    scratch: Scratch,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    READERS: tl.constexpr = FIELDS.readers
    gamma = load_scalars(step.controls_ptr + FIELDS.gamma, TILING)
    sharpening = softmax_of(scratch.sharpen_summary_ptr, scratch.logs_ptr, gamma, span, TILING)
    weigh_span(step.new_weights_ptr, scratch.logs_ptr, sharpening, span, TILING)
    tl.debug_barrier()
    reads = zero_vectors(READERS, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = after_reset(fetch(held, flow.old_ptr, tile, TILING), INITIAL_CONTENTS, step, tile)
        reads = add_reads(reads, memory, step.new_weights_ptr, READERS, tile)
        held = put(held, flow.new_ptr, tile, write_tile(memory, step, tile, FIELDS, TILING), TILING)
    partial_ptr = own_partial(flow.partial_ptr, span, READERS * TILING.width)
    store_matrix(partial_ptr, reads, READERS, TILING.width)
    return held


@triton.jit
def forward_stage(
    STAGE: tl.constexpr,
    held: tl.tensor,
    step: Step,
    flow: Flow,
    own: tl.tuple,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    given, final, scratch_ptr, boards_ptr = own
    scratch_ptr += span.row * 2 * TILING.heads * span.slots
    boards_ptr = board_at(boards_ptr, 4 * span.row, span, TILING)
    logs_ptr = scratch_ptr + TILING.heads * span.slots
    scratch = Scratch(scratch_ptr, logs_ptr, boards_ptr, board_at(boards_ptr, 2, span, TILING))
    if STAGE == 1 and step.first:
        exchange_heads(step.old_weights_ptr, given, True, span, FIELDS, TILING)

    if STAGE == 0:
        activate(step, FIELDS, TILING)
        activate_shift(step, FIELDS, TILING)
    elif STAGE == 4:
        store_reads(flow.reads_ptr, flow.partial_ptr, step, span, FIELDS, TILING)
    elif step.hold:
        if STAGE == 1:
            pass_on(flow.old_ptr, flow.new_ptr, span, TILING)
            copy_weights(step.old_weights_ptr, step.new_weights_ptr, TILING.heads, span, TILING)
    elif STAGE == 1:
        compare(held, step, flow, scratch, span, FIELDS, TILING)
    elif STAGE == 2:
        gate_and_shift(step, scratch, span, FIELDS, TILING)
    else:
        held = read_and_write(held, step, flow, scratch, span, FIELDS, TILING)

    if STAGE == 3 and step.last:
        exchange_heads(step.new_weights_ptr, final, False, span, FIELDS, TILING)
    return held


def allocate_record(settings: NTMSettings, interface: Tensor, keep: bool) -> list[Tensor]:
    heads = settings.read_heads + settings.write_heads
    return empty_record(interface, keep, settings.slots, settings.width, heads, choices=0)


class Forward(ForwardRun):
    device_functions: ClassVar = {"MEMORY_STAGE": forward_stage}
    on_spans = False, True, True, True, False

    def __init__(self, settings: NTMSettings, *arguments: Any) -> None:
        super().__init__(fields(settings), *arguments)
        ends = tuple(self.given), tuple(self.final[1:])
        self.own = *ends, self.grid.per_slot(2), self.grid.boards(4)
