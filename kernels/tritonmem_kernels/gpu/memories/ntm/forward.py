"""The NTM's step forward, in five stages. It loads the memory twice and stores it once."""

from typing import ClassVar, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.contract import Call
from tritonmem_kernels.gpu.formulas.cosine import store_cosines
from tritonmem_kernels.gpu.formulas.products import add_reads
from tritonmem_kernels.gpu.formulas.sharpen import floored_log
from tritonmem_kernels.gpu.formulas.shift import convolve
from tritonmem_kernels.gpu.formulas.softmax import post_summary, softmax_of, weigh_span
from tritonmem_kernels.gpu.interface import activate, load_control, store_reads
from tritonmem_kernels.gpu.memories.ntm.heads import (
    Heads,
    gamma_of,
    gating_of,
    heads_at,
    joined,
    load_gated,
    write_tile,
)
from tritonmem_kernels.gpu.runs import ForwardRun
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    copy_weights,
    own_partial,
    store_block,
    store_matrix,
    tile_at,
    zero_vectors,
)
from tritonmem_kernels.gpu.step import EPS, Flow, Step, after_reset, fetch, pass_on, put


class Row(NamedTuple):
    heads: Heads
    cosines_ptr: tl.tensor
    logs_ptr: tl.tensor  # of the shifted weights
    content_summary_ptr: tl.tensor
    sharpen_summary_ptr: tl.tensor


@triton.jit
def compare(
    held: tl.tensor,
    step: Step,
    flow: Flow,
    row: Row,
    span: Span,
    TABLE: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = fetch(held, flow.old_ptr, tile, TILING)
        memory = after_reset(memory, TABLE.initial.contents, step, tile)
        store_cosines(row.cosines_ptr, memory, row.heads.keys_ptr, EPS, tile, TILING)
    strength = load_control(step, TABLE.strength, TILING)
    post_summary(row.content_summary_ptr, row.cosines_ptr, strength, span, TILING)


@triton.jit
def gate_and_shift(
    step: Step, row: Row, span: Span, TABLE: tl.constexpr, TILING: tl.constexpr
) -> None:
    gating = gating_of(step, row.cosines_ptr, row.content_summary_ptr, span, TABLE, TILING)
    shift_ptr = step.controls_ptr + TABLE.shift.start
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        shifted = convolve(load_gated, gating, shift_ptr, TABLE.shift.size, block, span, TILING)
        store_block(row.logs_ptr, block, floored_log(shifted))
    gamma = gamma_of(step, TABLE, TILING)
    post_summary(row.sharpen_summary_ptr, row.logs_ptr, gamma, span, TILING)


@triton.jit
def read_and_write(
    held: tl.tensor,
    step: Step,
    flow: Flow,
    row: Row,
    span: Span,
    TABLE: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    READERS: tl.constexpr = TILING.heads - TABLE.erase.heads
    gamma = gamma_of(step, TABLE, TILING)
    sharpening = softmax_of(row.sharpen_summary_ptr, row.logs_ptr, gamma, span, TILING)
    weigh_span(row.heads.new_ptr, row.logs_ptr, sharpening, span, TILING)
    tl.debug_barrier()
    reads = zero_vectors(READERS, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = fetch(held, flow.old_ptr, tile, TILING)
        memory = after_reset(memory, TABLE.initial.contents, step, tile)
        reads = add_reads(reads, memory, row.heads.new_ptr, READERS, tile)
        held = put(held, flow.new_ptr, tile, write_tile(memory, step, tile, TABLE, TILING), TILING)
    partial_ptr = own_partial(step.buffers.partial, span, TABLE.read_size)
    store_matrix(partial_ptr, reads, READERS, TILING.width)
    return held


@triton.jit
def forward_stage(
    STAGE: tl.constexpr,
    held: tl.tensor,
    step: Step,
    flow: Flow,
    span: Span,
    TABLE: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    scratch_ptr, boards_ptr = step.buffers.own
    scratch_ptr += span.row * 2 * TILING.heads * span.slots
    boards_ptr = board_at(boards_ptr, 4 * span.row, span, TILING)
    logs_ptr = scratch_ptr + TILING.heads * span.slots
    heads = heads_at(step, TABLE, TILING)
    row = Row(heads, scratch_ptr, logs_ptr, boards_ptr, board_at(boards_ptr, 2, span, TILING))
    if STAGE == 0:
        activate(step, TABLE, TILING)
    elif STAGE == 4:
        store_reads(flow.reads_ptr, step, span, TABLE, TILING)
    elif step.hold:
        if STAGE == 1:
            pass_on(flow.old_ptr, flow.new_ptr, span, TILING)
            copy_weights(heads.old_ptr, heads.new_ptr, TILING.heads, span, TILING)
    elif STAGE == 1:
        compare(held, step, flow, row, span, TABLE, TILING)
    elif STAGE == 2:
        gate_and_shift(step, row, span, TABLE, TILING)
    else:
        held = read_and_write(held, step, flow, row, span, TABLE, TILING)

    if STAGE == 3 and step.last:
        final_ptr = joined(flow.final, step, TABLE, TILING)
        copy_weights(heads.new_ptr, final_ptr, TILING.heads, span, TILING)
    return held


class Forward(ForwardRun):
    device_functions: ClassVar = {"MEMORY_STAGE": forward_stage}
    on_spans = False, True, True, True, False

    def __init__(self, call: Call, final: dict[str, Tensor]) -> None:
        super().__init__(call, final)
        self.own = self.grid.per_slot(2), self.grid.boards(4)
