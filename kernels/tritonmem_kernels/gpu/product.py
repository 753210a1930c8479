"""One batch row times a weight matrix, which the program streams from the L2 cache."""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.sums import sum_along
from tritonmem_kernels.gpu.runtime import tiling
from tritonmem_kernels.gpu.runtime.access import below

VECTOR = tl.constexpr(tiling.VECTOR)
LOADS_IN_FLIGHT = tl.constexpr(2048)  # of a vector each: 32 KiB cover the cache's latency


@triton.jit
def add_rows(
    sums: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    live: tl.tensor,
    COUNT: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> tl.tensor:
    """Add in `COUNT` rows of the weight. Unrolled, so that no load waits for an earlier one."""
    ROWS: tl.constexpr = sums.shape[0]
    row, column = tl.arange(0, ROWS)[:, None], tl.arange(0, sums.shape[1])[None, :]
    for first in tl.static_range(0, COUNT, ROWS):
        within = below(row, ROWS if first + ROWS <= COUNT else COUNT - first, ROWS)
        weight = tl.load(
            weight_ptr + first * OUTPUTS + (row * OUTPUTS + column), within & live, 0.0
        )
        sums += tl.load(x_ptr + first + row, within, 0.0) * weight
    return sums


@triton.jit
def add_product(
    out_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """out += x @ weight, for a dense weight [INPUTS,OUTPUTS].

    Each thread sums its own outputs over its own share of the inputs, and the shares meet once.
    """
    COLUMNS: tl.constexpr = min(triton.next_power_of_2(OUTPUTS), VECTOR * THREADS)
    ROWS: tl.constexpr = VECTOR * THREADS // COLUMNS
    BATCH: tl.constexpr = ROWS * (LOADS_IN_FLIGHT // THREADS)
    BATCHED: tl.constexpr = INPUTS // BATCH * BATCH
    row = tl.arange(0, ROWS)[:, None]
    for first in range(0, OUTPUTS, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        live = column < OUTPUTS
        places = out_ptr + column + 0 * row  # shaped like `sums`, which saves two barriers
        sums = tl.load(places, live & (row == 0), 0.0)
        for k in range(0, BATCHED, BATCH):
            sums = add_rows(sums, x_ptr + k, weight_ptr + k * OUTPUTS + first, live, BATCH, OUTPUTS)
        rest_ptr = weight_ptr + BATCHED * OUTPUTS + first
        sums = add_rows(sums, x_ptr + BATCHED, rest_ptr, live, INPUTS - BATCHED, OUTPUTS)
        tl.debug_barrier()  # the update is in place
        tl.store(places, sum_along(sums, 0), live & (row == 0))
