"""The three products of a memory tile, weights [H,N] and vectors [H,W].

Each is the others' derivative. Heads are too few for tensor cores, and those would round to TF32.
"""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.sums import sum_along
from tritonmem_kernels.gpu.runtime.access import (
    Tile,
    load_column,
    load_vector,
    store_columns,
    unrolled,
    with_column,
    zero_columns,
)


@triton.jit
def add_weighted_sum(
    sums: tl.tensor, head: tl.tensor, weights: tl.tensor, memory: tl.tensor
) -> tl.tensor:
    """sums[head] += Σ_n weights[n] · memory[n]"""
    vector = sum_along(weights * memory, 0)
    return tl.where(tl.arange(0, sums.shape[0])[:, None] == head, sums + vector, sums)


@triton.jit
def add_reads(
    sums: tl.tensor, memory: tl.tensor, weights_ptr: tl.tensor, HEADS: tl.constexpr, tile: Tile
) -> tl.tensor:
    """sums + weights @ memory"""
    for head in tl.range(HEADS, loop_unroll_factor=unrolled(HEADS)):
        sums = add_weighted_sum(sums, head, load_column(weights_ptr, head, tile), memory)
    return sums


@triton.jit
def add_outer(
    memory: tl.tensor,
    weights_ptr: tl.tensor,
    vectors_ptr: tl.tensor,
    HEADS: tl.constexpr,
    tile: Tile,
    TILING: tl.constexpr,
) -> tl.tensor:
    """memory + weightsᵀ @ vectors"""
    for head in tl.range(HEADS, loop_unroll_factor=unrolled(HEADS)):
        memory += load_column(weights_ptr, head, tile) * load_vector(vectors_ptr, head, TILING)
    return memory


@triton.jit
def with_dots(
    columns: tl.tensor,
    memory: tl.tensor,
    vectors_ptr: tl.tensor,
    HEADS: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    """`columns`, with memory @ vectorsᵀ as the first `HEADS` of them."""
    for head in tl.range(HEADS, loop_unroll_factor=unrolled(HEADS)):
        dots = sum_along(memory * load_vector(vectors_ptr, head, TILING), 1)
        columns = with_column(columns, head, dots)
    return columns


@triton.jit
def store_dots(
    out_ptr: tl.tensor, memory: tl.tensor, vectors_ptr: tl.tensor, tile: Tile, TILING: tl.constexpr
) -> None:
    """out = vectors @ memoryᵀ, for every head."""
    dots = with_dots(zero_columns(TILING.heads, TILING), memory, vectors_ptr, TILING.heads, TILING)
    store_columns(out_ptr, dots, TILING.heads, tile)
