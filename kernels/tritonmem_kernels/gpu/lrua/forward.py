"""LRUA's step forward, in five stages. It loads the memory twice and stores it once."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.contract import LRUASettings
from tritonmem_kernels.gpu.formulas.cosine import store_cosines
from tritonmem_kernels.gpu.formulas.lrua_write import choose_stage, write_weights_block
from tritonmem_kernels.gpu.formulas.products import add_reads
from tritonmem_kernels.gpu.formulas.softmax import combine_summaries, post_summary, weigh
from tritonmem_kernels.gpu.interface import activate, store_reads
from tritonmem_kernels.gpu.lrua.heads import fields, strength_of, write_of, write_tile
from tritonmem_kernels.gpu.run import (
    EPS,
    ForwardRun,
    Step,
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
    load_block,
    load_tile,
    own_partial,
    own_span,
    store_block,
    store_matrix,
    store_tile,
    tile_at,
    zero_vectors,
)


class Row(NamedTuple):
    """One batch row's data. Old and new may be the same."""

    old_ptr: tl.tensor
    new_ptr: tl.tensor
    old_write_ptr: tl.tensor
    new_write_ptr: tl.tensor
    old_usage_ptr: tl.tensor
    new_usage_ptr: tl.tensor
    partial_reads_ptr: tl.tensor
    cosines_ptr: tl.tensor
    summary_ptr: tl.tensor


@triton.jit
def keep_state(row: Row, step: Step, span: Span, TILING: tl.constexpr) -> None:
    copy_memory(row.old_ptr, row.new_ptr, span, TILING)
    copy_weights(step.old_weights_ptr, step.new_weights_ptr, TILING.heads, span, TILING)
    copy_weights(row.old_write_ptr, row.new_write_ptr, TILING.heads, span, TILING)
    copy_weights(row.old_usage_ptr, row.new_usage_ptr, 1, span, TILING)


@triton.jit
def write_and_compare(
    row: Row,
    step: Step,
    choices_ptr: tl.tensor,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = write_tile(load_tile(row.old_ptr, tile), step, choices_ptr, tile, FIELDS, TILING)
        store_tile(row.new_ptr, tile, memory)
        store_cosines(row.cosines_ptr, memory, step.controls_ptr, EPS, tile, TILING)
    post_summary(row.summary_ptr, row.cosines_ptr, strength_of(step, FIELDS, TILING), span, TILING)


@triton.jit
def weigh_and_count_usage(
    row: Row,
    step: Step,
    choices_ptr: tl.tensor,
    decay: tl.tensor,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    write = write_of(step, choices_ptr, FIELDS, TILING)
    softmax = combine_summaries(row.summary_ptr, strength_of(step, FIELDS, TILING), TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        read_weights = weigh(load_block(row.cosines_ptr, block), softmax)
        write_weights = write_weights_block(write, block, TILING)
        live = block.slot < span.stop
        usage = tl.where(step.reset, 0.0, tl.load(row.old_usage_ptr + block.slot, live, 0.0))
        used = tl.sum(tl.where(block.mask, read_weights + write_weights, 0.0), 0, keep_dims=True)
        store_block(step.new_weights_ptr, block, read_weights)
        store_block(row.new_write_ptr, block, write_weights)
        tl.debug_barrier()  # the usage is updated in place, and the read loads these weights
        tl.store(row.new_usage_ptr + block.slot, decay * usage + used, live)


@triton.jit
def read(row: Row, step: Step, span: Span, TILING: tl.constexpr) -> None:
    reads = zero_vectors(TILING.heads, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = load_tile(row.new_ptr, tile)
        reads = add_reads(reads, memory, step.new_weights_ptr, TILING.heads, tile)
    store_matrix(row.partial_reads_ptr, reads, TILING.heads, TILING.width)


@step_kernel
def lrua_forward_kernel(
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
    old_write_ptr: tl.tensor,
    old_usage_ptr: tl.tensor,
    final_read_ptr: tl.tensor,
    new_write_ptr: tl.tensor,
    new_usage_ptr: tl.tensor,
    choices_ptr: tl.tensor,
    cosines_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    nominees_ptr: tl.tensor,
    decay: tl.tensor,
    FIELDS: tl.constexpr,
    slots: tl.tensor,
    TILING: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
) -> None:
    HEADS: tl.constexpr = TILING.heads
    span = own_span(slots, TILING)
    step = step_at(t, kept_steps, modes_ptr, controls_ptr, weights_ptr, span, FIELDS, TILING)
    weights_row = span.row * HEADS * slots
    row = Row(
        memory_at(old_ptr, old_copy, span, TILING),
        memory_at(new_ptr, new_copy, span, TILING),
        old_write_ptr + weights_row,
        new_write_ptr + weights_row,
        old_usage_ptr + span.row * slots,
        new_usage_ptr + span.row * slots,
        own_partial(partial_ptr, span, HEADS * TILING.width),
        cosines_ptr + weights_row,
        board_at(boards_ptr, 2 * span.row, TILING),
    )
    reads_ptr += t.to(tl.int64) * step_stride + span.row * row_stride
    write = write_of(step, choices_ptr, FIELDS, TILING)
    if FIRST == 0 and t == 0:
        copy_weights(given_read_ptr + weights_row, step.old_weights_ptr, HEADS, span, TILING)
    for stage in tl.static_range(FIRST, STOP):
        if stage == 0:
            activate(interface_ptr, step, FIELDS, TILING)
        if stage < 2:
            choose_stage(stage, write, old_usage_ptr, nominees_ptr, span, TILING)
        elif stage == 4:
            store_reads(reads_ptr, partial_ptr, step, span, FIELDS, TILING)
        elif step.hold:
            if stage == 2:
                keep_state(row, step, span, TILING)
        elif stage == 2:
            write_and_compare(row, step, choices_ptr, span, FIELDS, TILING)
        else:
            weigh_and_count_usage(row, step, choices_ptr, decay, span, FIELDS, TILING)
            read(row, step, span, TILING)
        tl.debug_barrier()
    if STOP == 5 and t == steps - 1:
        copy_weights(step.new_weights_ptr, final_read_ptr + weights_row, HEADS, span, TILING)


def allocate_record(settings: LRUASettings, interface: Tensor, keep: bool) -> list[Tensor]:
    slots, width, heads = settings.slots, settings.width, settings.heads
    return empty_record(interface, keep, slots, width, heads, choices=heads)


class Forward(ForwardRun):
    def __init__(
        self,
        settings: LRUASettings,
        state: Sequence[Tensor],
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
        keep: bool,
        reads: Tensor,
    ) -> None:
        super().__init__(state, interface, modes, record, reads)
        scratch = self.grid.per_slot(1), self.grid.boards(2), self.grid.boards(1, torch.int64)
        constants = float(settings.decay), fields(settings)
        self.arguments = *self.final[1:], self.record.choices, *scratch, *constants

    def step(self, t: int) -> None:
        old = self.final[1:] if t else self.given
        self.launch(lrua_forward_kernel, 5, t, *old, *self.arguments)
