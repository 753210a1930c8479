"""The H least-used slots, in two stages: each program nominates H, and one picks among those.

A slot's rank is its usage above its index in one int64. Ranks are distinct and totally ordered,
so ties go to the lower index, and a usage of NaN, ranked last, still yields a real slot.
"""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.runtime.access import Span, head_index, load_posts, post, store_scalars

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
def nominate(
    board_ptr: tl.tensor, usage_ptr: tl.tensor, reset: tl.tensor, span: Span, TILING: tl.constexpr
) -> None:
    """Post the span's H lowest ranks. After a `reset` the usage is zero."""
    nominees = tl.full((TILING.head_block, 1), 0, tl.int64)
    last = tl.full((), BELOW_ALL_RANKS, tl.int64)
    for head in range(TILING.heads):
        lowest = tl.full((TILING.block_slots,), NO_RANK, tl.int64)
        for offset in range(0, TILING.span_slots, TILING.block_slots):
            slot = span.start + offset + tl.arange(0, TILING.block_slots)
            live = slot < span.stop
            ranks = rank(tl.where(reset, 0.0, tl.load(usage_ptr + slot, live, 0.0)), slot)
            lowest = tl.where(live & (ranks > last), tl.minimum(lowest, ranks), lowest)
        last = tl.min(lowest, 0)
        nominees = tl.where(head_index(TILING) == head, last, nominees)
    post(board_ptr, nominees, TILING)


@triton.jit
def elect(least_ptr: tl.tensor, board_ptr: tl.tensor, TILING: tl.constexpr) -> None:
    """Store the slots of the H lowest ranks that were posted, least first."""
    if tl.program_id(1) == 0:
        ranks = load_posts(board_ptr, NO_RANK, TILING)
        if TILING.part_block == 1:
            elected = ranks
        else:
            elected = tl.full((TILING.head_block, 1), 0, tl.int64)
            for head in range(TILING.heads):
                lowest = tl.min(ranks)
                elected = tl.where(head_index(TILING) == head, lowest, elected)
                ranks = tl.where(ranks == lowest, NO_RANK, ranks)
        store_scalars(least_ptr, elected & LOW_BITS, TILING)
