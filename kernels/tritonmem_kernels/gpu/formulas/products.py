"""The three products of a memory tile, weights [H,N] and vectors [H,W].

Each is the others' derivative. Heads are too few for tensor cores, and those would round to TF32.
"""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.runtime.access import Tile, load_column, load_vector, store_column


@triton.jit
def add_weighted_sum(
    sums: tl.tensor, head: tl.tensor, weights: tl.tensor, memory: tl.tensor
) -> tl.tensor:
    """sums[head] += Σ_n weights[n] · memory[n]"""
    vector = tl.sum(weights * memory, 0, keep_dims=True)
    return tl.where(tl.arange(0, sums.shape[0])[:, None] == head, sums + vector, sums)


@triton.jit
def add_reads(
    sums: tl.tensor, memory: tl.tensor, weights_ptr: tl.tensor, HEADS: tl.constexpr, tile: Tile
) -> tl.tensor:
    """sums + weights @ memory"""
    for head in range(HEADS):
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
    for head in range(HEADS):
        memory += load_column(weights_ptr, head, tile) * load_vector(vectors_ptr, head, TILING)
    return memory


@triton.jit
def store_dots(
    out_ptr: tl.tensor,
    base_ptr: tl.tensor,
    memory: tl.tensor,
    vectors_ptr: tl.tensor,
    HEADS: tl.constexpr,
    tile: Tile,
    TILING: tl.constexpr,
) -> None:
    """out = base + vectors @ memoryᵀ"""
    for head in range(HEADS):
        dots = tl.sum(memory * load_vector(vectors_ptr, head, TILING), 1, keep_dims=True)
        store_column(out_ptr, head, tile, load_column(base_ptr, head, tile) + dots)
