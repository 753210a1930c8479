"""LRUA's step forward, in four stages. It loads the memory twice and stores it once."""

from typing import ClassVar, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.contract import Call
from tritonmem_kernels.gpu.formulas.cosine import store_cosines
from tritonmem_kernels.gpu.formulas.least_used import choose_stage
from tritonmem_kernels.gpu.formulas.lrua_write import lrua_write_tile, write_weights_block
from tritonmem_kernels.gpu.formulas.products import add_reads
from tritonmem_kernels.gpu.formulas.softmax import post_summary, softmax_of, weigh
from tritonmem_kernels.gpu.formulas.sums import sum_along
from tritonmem_kernels.gpu.interface import activate, store_reads
from tritonmem_kernels.gpu.memories.lrua.heads import Heads, heads_at, strength_of
from tritonmem_kernels.gpu.runs import ForwardRun
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    copy_weights,
    load_block,
    load_scalars,
    own_partial,
    store_block,
    store_matrix,
    store_scalars,
    tile_at,
    zero_vectors,
)
from tritonmem_kernels.gpu.step import EPS, Flow, Step, after_reset, fetch, pass_on, put, weights_at


class Row(NamedTuple):
    """One batch row's state and scratch. Old and new may be the same."""

    heads: Heads
    old_write_ptr: tl.tensor
    new_write_ptr: tl.tensor
    old_usage_ptr: tl.tensor
    new_usage_ptr: tl.tensor
    least_ptr: tl.tensor  # this program's copy of the step's choices
    cosines_ptr: tl.tensor
    summary_ptr: tl.tensor


@triton.jit
def keep_state(flow: Flow, row: Row, span: Span, TILING: tl.constexpr) -> None:
    pass_on(flow.old_ptr, flow.new_ptr, span, TILING)
    copy_weights(row.heads.write.read_weights_ptr, row.heads.read_ptr, TILING.heads, span, TILING)
    copy_weights(row.old_write_ptr, row.new_write_ptr, TILING.heads, span, TILING)
    copy_weights(row.old_usage_ptr, row.new_usage_ptr, 1, span, TILING)


@triton.jit
def write_and_compare(
    held: tl.tensor,
    step: Step,
    flow: Flow,
    row: Row,
    span: Span,
    TABLE: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    write = heads_at(step, row.least_ptr, TABLE, TILING).write
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = fetch(held, flow.old_ptr, tile, TILING)
        memory = after_reset(memory, TABLE.initial.contents, step, tile)
        memory = lrua_write_tile(memory, write, tile, TILING)
        held = put(held, flow.new_ptr, tile, memory, TILING)
        store_cosines(row.cosines_ptr, memory, row.heads.keys_ptr, EPS, tile, TILING)
    post_summary(row.summary_ptr, row.cosines_ptr, strength_of(step, TABLE, TILING), span, TILING)
    return held


@triton.jit
def weigh_and_count_usage(
    step: Step, row: Row, decay: tl.tensor, span: Span, TABLE: tl.constexpr, TILING: tl.constexpr
) -> None:
    strength = strength_of(step, TABLE, TILING)
    softmax = softmax_of(row.summary_ptr, row.cosines_ptr, strength, span, TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        read_weights = weigh(load_block(row.cosines_ptr, block), softmax)
        write_weights = write_weights_block(row.heads.write, block, TILING)
        live = block.slot < span.stop
        usage = tl.where(step.reset, 0.0, tl.load(row.old_usage_ptr + block.slot, live, 0.0))
        used = sum_along(tl.where(block.mask, read_weights + write_weights, 0.0), 0)
        store_block(row.heads.read_ptr, block, read_weights)
        store_block(row.new_write_ptr, block, write_weights)
        tl.debug_barrier()  # the usage is updated in place, and the read loads these weights
        tl.store(row.new_usage_ptr + block.slot, decay * usage + used, live)


@triton.jit
def read(
    held: tl.tensor, step: Step, flow: Flow, row: Row, span: Span, TILING: tl.constexpr
) -> None:
    reads = zero_vectors(TILING.heads, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = fetch(held, flow.new_ptr, tile, TILING)
        reads = add_reads(reads, memory, row.heads.read_ptr, TILING.heads, tile)
    partial_ptr = own_partial(step.buffers.partial, span, TILING.heads * TILING.width)
    store_matrix(partial_ptr, reads, TILING.heads, TILING.width)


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
    HEADS: tl.constexpr = TILING.heads
    cosines_ptr, boards_ptr, nominees_ptr, least_ptr, decay = step.buffers.own
    given, final, heads = step.buffers.given, flow.final, heads_at(step, None, TABLE, TILING)
    weights_row, usage_row = span.row * HEADS * span.slots, span.row * span.slots
    row = Row(
        heads,
        tl.where(step.first, given.write_weights, final.write_weights) + weights_row,
        final.write_weights + weights_row,
        tl.where(step.first, given.usage, final.usage) + usage_row,
        final.usage + usage_row,
        heads.write.least_ptr if TILING.part_block == 1 else own_partial(least_ptr, span, HEADS),
        cosines_ptr + weights_row,
        board_at(boards_ptr, 2 * span.row, span, TILING),
    )
    nominees_ptr = board_at(nominees_ptr, span.row, span, TILING)
    choose_stage(STAGE, row.least_ptr, row.old_usage_ptr, step.reset, nominees_ptr, span, TILING)
    if STAGE == 1 and TILING.part_block > 1 and tl.program_id(1) == 0:
        store_scalars(heads.write.least_ptr, load_scalars(row.least_ptr, TILING), TILING)

    if STAGE == 0:
        activate(step, TABLE, TILING)
    elif STAGE == 3:
        store_reads(flow.reads_ptr, step, span, TABLE, TILING)
    elif step.hold:
        if STAGE == 1:
            keep_state(flow, row, span, TILING)
    elif STAGE == 1:
        held = write_and_compare(held, step, flow, row, span, TABLE, TILING)
    else:
        weigh_and_count_usage(step, row, decay, span, TABLE, TILING)
        read(held, step, flow, row, span, TILING)

    traced_ptr = weights_at(step.buffers.record.write_weights, step.now, step, TILING)
    if STAGE == 2 and traced_ptr.dtype.is_ptr():
        copy_weights(row.new_write_ptr, traced_ptr, HEADS, span, TILING)
    if STAGE == 2 and step.last:
        copy_weights(heads.read_ptr, final.read_weights + weights_row, HEADS, span, TILING)
    return held


class Forward(ForwardRun):
    device_functions: ClassVar = {"MEMORY_STAGE": forward_stage}
    on_spans = True, True, True, False

    def __init__(self, call: Call, final: dict[str, Tensor]) -> None:
        super().__init__(call, final)
        grid, decay = self.grid, float(call.description.settings.decay)
        choosing = grid.boards(1, torch.int64), grid.boards(1, torch.int64)
        self.own = grid.per_slot(1), grid.boards(2), *choosing, decay
