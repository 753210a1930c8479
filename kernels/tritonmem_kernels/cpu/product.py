"""Matrix products, with a weight's columns as the slots of tiles.

The time loop runs inside one thread per group of rows, where torch's products cannot be called.
"""

import math

import torch
from torch import Tensor

from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.runtime.launch import Kernel
from tritonmem_kernels.cpu.runtime.pool import new_empty
from tritonmem_kernels.cpu.simd.contractions import AT_ONCE, add_projections
from tritonmem_kernels.cpu.simd.tiles import count_tiles, load_tile
from tritonmem_kernels.cpu.simd.vector import LANES

_DEPTH = 128  # a tile of this many rows stays near the core while the left side streams past


@device
def product(out: Array, x: Array, tiles: Array) -> None:
    for index in range(len(tiles)):
        add_projections(out, index * LANES, x, tiles[index])


@Kernel
def _pack(index: int, tiles: Array, columns: Array) -> None:
    load_tile(tiles[index], columns, index * LANES)


def pack(weight: Tensor) -> Tensor:
    """From `[K,G]` to the tiles that `product` takes."""
    depth, columns = weight.shape
    tiles = new_empty(weight, (count_tiles(columns), depth, LANES))
    _pack(len(tiles), 4 * depth * columns, tiles, weight.t())
    return tiles


@Kernel
def _add_block(block: int, out: Array, x: Array, columns: Array, rows: int, scratch: Array) -> None:
    blocks_down = (len(out) + rows - 1) // rows
    start, first = block // blocks_down * LANES, block % blocks_down * rows
    for k in range(0, x.shape[1], len(scratch)):
        tile = scratch[: x.shape[1] - k]
        load_tile(tile, columns[:, k : k + len(tile)], start)
        add_projections(out[first : first + rows], start, x[first : first + rows, k:], tile)


def add_product(out: Tensor, x: Tensor, weight: Tensor) -> None:
    """`out += x @ weight`. `out` has unit stride between columns; the others any strides."""
    (rows, columns), depth = out.shape, x.shape[1]
    if rows * columns * depth == 0:
        return
    tiles, threads = count_tiles(columns), torch.get_num_threads()
    blocks_down = threads // math.gcd(tiles, threads)
    block_rows = -(-rows // (blocks_down * AT_ONCE)) * AT_ONCE
    blocks = tiles * -(-rows // block_rows)
    work = rows * tiles * LANES * depth
    _add_block(blocks, work, out, x, weight.t(), block_rows, Scratch(min(depth, _DEPTH), LANES))
