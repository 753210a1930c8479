"""Sums whose total is the same, to the bit, in every thread that holds it.

Threads add up by swapping values: each computes its own + its neighbour's. If its own is a
product, the compiler fuses the two and skips one rounding, so the neighbours' totals differ in the
last bit, and equal slots get unequal weights. Every sum over an axis therefore goes through here.
"""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.runtime.access import Block

MINUS_ZERO_BITS = tl.constexpr(-(2**31))


@triton.jit
def sum_along(terms: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """The sum of a matrix along `AXIS`, which is kept.

    Each term first has a zero added, which takes the fusion in its place. The axis's first term
    gets one that the compiler cannot know to be zero, and the others −0. It drops an addition of
    −0 where it knows of one, as it does for all but each thread's first term, so this is cheap.
    """
    index = tl.expand_dims(tl.arange(0, terms.shape[AXIS]), 1 - AXIS)
    unknown_zero = tl.program_id(2)  # no grid has a third axis
    zero = tl.where(index == 0, unknown_zero, MINUS_ZERO_BITS).to(tl.float32, bitcast=True)
    return tl.sum(terms + zero, AXIS, keep_dims=True)


@triton.jit
def sum_block(values: tl.tensor, block: Block) -> tl.tensor:
    """Each head's sum over a block's live slots: [head_block,1]."""
    return sum_along(tl.where(block.mask, values, 0.0), 1)
