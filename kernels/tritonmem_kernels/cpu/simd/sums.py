"""Sums over slots, kept partial while a pass goes through the tiles.

They are `[H,spans·W,BLOCK]`: a vector for each head and column, so that no lanes are added up
inside the pass, and for each span of slots, so that float32 never absorbs a long run of terms.
"""

from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device, inlined
from tritonmem_kernels.cpu.simd.access import clear_partial_dot, finish_dots
from tritonmem_kernels.cpu.simd.vector import BLOCK

SPAN = 4096


def scratch_for_sums(heads: int, slots: int, width: int) -> Scratch:
    return Scratch(heads, -(-slots // SPAN) * width, BLOCK)


@inlined
def first_row(start: int, width: int) -> int:
    """Where a head's sums begin, for the tile at slot `start`."""
    return start // SPAN * width


@device
def clear_sums(sums: Array) -> None:
    for head in range(len(sums)):
        for row in range(sums.shape[1]):
            clear_partial_dot(sums[head], row)


@device
def finish_sums(totals: Array, sums: Array, adds: bool) -> None:
    """Set `totals [H,W]`, or add to it."""
    width = totals.shape[1]
    for head in range(len(sums)):
        spans = sums.shape[1] // width
        while spans > 1:  # in pairs, into the first span
            half = spans // 2
            spans -= half
            for row in range(half * width):
                for lane in range(BLOCK):
                    sums[head, row, lane] += sums[head, row + spans * width, lane]
        for w in range(0, width, BLOCK):
            finish_dots(totals[head], sums[head], w, adds)
