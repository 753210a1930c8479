"""The H least-used slots, in two stages: each program nominates H, and all pick among those.

A slot's rank is its usage above its index in one int64. Ranks are distinct and totally ordered,
so ties go to the lower index, and a usage of NaN, ranked last, still yields a real slot.
"""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.runtime.access import Span, head_index, post, store_scalars, unrolled

NO_RANK = tl.constexpr(2**63 - 1)
BELOW_ALL_RANKS = tl.constexpr(-NO_RANK.value)
LOW_BITS = tl.constexpr(2**31 - 1)


@triton.jit
def rank(usage: tl.tensor, slot: tl.tensor) -> tl.tensor:
    bits = usage.to(tl.int32, bitcast=True)
    order = tl.where(bits < 0, -(bits & LOW_BITS), bits)  # sign and magnitude; −0 equals 0
    order = tl.where(usage == usage, order, LOW_BITS)
    return (order.to(tl.int64) << 32) | slot.to(tl.int64)


@triton.jit
def lowest_rank(ranks: tl.tensor) -> tl.tensor:
    """Of each row. A warp finds the least int32 in one instruction, so it goes half by half."""
    order, slot = (ranks >> 32).to(tl.int32), (ranks & LOW_BITS).to(tl.int32)
    least_order = tl.min(order, 1, keep_dims=True)
    least_slot = tl.min(tl.where(order == least_order, slot, LOW_BITS), 1, keep_dims=True)
    return (least_order.to(tl.int64) << 32) | least_slot.to(tl.int64)


@triton.jit
def lowest_ranks(
    RANKS: tl.constexpr,
    source: tl.tensor,
    COUNT: tl.constexpr,
    span: Span,
    TILING: tl.constexpr,
) -> tl.tensor:
    """The H lowest of `COUNT` ranks, least first: [head_block,1].

    `RANKS(source, indices, span, TILING)` gives them a block at a time. Every head goes through
    the same ranks, and keeps the one of its own turn; so no warp waits for another.
    """
    index = tl.arange(0, TILING.block_slots)[None, :] + 0 * head_index(TILING)
    last = tl.full((TILING.head_block, 1), BELOW_ALL_RANKS, tl.int64)
    found = last
    for turn in tl.range(TILING.heads, loop_unroll_factor=unrolled(TILING.heads)):
        lowest = tl.full(index.shape, NO_RANK, tl.int64)
        for offset in range(0, COUNT, TILING.block_slots):
            ranks = RANKS(source, offset + index, span, TILING)
            lowest = tl.where(ranks > last, tl.minimum(lowest, ranks), lowest)
        last = lowest_rank(lowest)
        found = tl.where(head_index(TILING) == turn, last, found)
    return found


@triton.jit
def ranks_in_span(
    source: tl.tuple, index: tl.tensor, span: Span, TILING: tl.constexpr
) -> tl.tensor:
    usage_ptr, reset = source
    slot = span.start + index
    live = slot < span.stop
    usage = tl.where(reset, 0.0, tl.load(usage_ptr + slot, live, 0.0))
    return tl.where(live, rank(usage, slot), NO_RANK)


@triton.jit
def posted_ranks(
    board_ptr: tl.tensor, index: tl.tensor, span: Span, TILING: tl.constexpr
) -> tl.tensor:
    return tl.load(board_ptr + index, index < TILING.heads * span.parts, NO_RANK)


@triton.jit
def choose_stage(
    STAGE: tl.constexpr,
    least_ptr: tl.tensor,
    usage_ptr: tl.tensor,
    reset: tl.tensor,
    board_ptr: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> None:
    """After stage 1 the program can load the least-used slots from its own `least_ptr`.

    After a `reset` the usage is zero. A program that has the whole row is done after stage 0.
    """
    if STAGE == 0:
        ranks = lowest_ranks(ranks_in_span, (usage_ptr, reset), TILING.span_slots, span, TILING)
        if TILING.part_block == 1:
            store_scalars(least_ptr, ranks & LOW_BITS, TILING)
        else:
            post(board_ptr, ranks, span, TILING)
    elif STAGE == 1 and TILING.part_block > 1:
        COUNT: tl.constexpr = TILING.heads * TILING.part_block
        ranks = lowest_ranks(posted_ranks, board_ptr, COUNT, span, TILING)
        store_scalars(least_ptr, ranks & LOW_BITS, TILING)
        tl.debug_barrier()
