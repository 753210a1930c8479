"""Matrix products, with a weight's columns as the slots of tiles.

The time loop runs inside one thread per group of rows, where torch's products cannot be called.
"""

import math

import torch
from torch import Tensor

from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.runtime.launch import Kernel
from tritonmem_kernels.cpu.simd.access import get, load, store
from tritonmem_kernels.cpu.simd.tiles import count_tiles, load_tile, project
from tritonmem_kernels.cpu.simd.vector import LANES

ROWS_AT_ONCE = 4
_DEPTH = 256  # a tile of this many rows stays near the core while the left side streams past


@device
def _add_tile_product(out: Array, start: int, x: Array, tile: Array) -> None:
    """`out[:, start : start + LANES] += x @ tile`."""
    whole = len(x) - len(x) % ROWS_AT_ONCE
    for i in range(0, whole, ROWS_AT_ONCE):
        a, b = load(out[i], start), load(out[i + 1], start)
        c, d = load(out[i + 2], start), load(out[i + 3], start)
        xa, xb, xc, xd = x[i], x[i + 1], x[i + 2], x[i + 3]
        for k in range(len(tile)):
            weights = get(tile, k)
            a += weights * xa[k]
            b += weights * xb[k]
            c += weights * xc[k]
            d += weights * xd[k]
        store(out[i], start, a)
        store(out[i + 1], start, b)
        store(out[i + 2], start, c)
        store(out[i + 3], start, d)
    for i in range(whole, len(x)):
        store(out[i], start, load(out[i], start) + project(tile, x[i]))


@device
def product(out: Array, x: Array, tiles: Array) -> None:
    for index in range(len(tiles)):
        _add_tile_product(out, index * LANES, x, tiles[index])


@Kernel
def _pack(index: int, tiles: Array, columns: Array) -> None:
    load_tile(tiles[index], columns, index * LANES)


def pack(weight: Tensor) -> Tensor:
    """From `[K,G]` to the tiles that `product` takes."""
    depth, columns = weight.shape
    tiles = weight.new_empty(count_tiles(columns), depth, LANES)
    _pack(len(tiles), 4 * depth * columns, tiles, weight.t())
    return tiles


@Kernel
def _add_block(block: int, out: Array, x: Array, columns: Array, rows: int, scratch: Array) -> None:
    blocks_down = (len(out) + rows - 1) // rows
    start, first = block // blocks_down * LANES, block % blocks_down * rows
    for k in range(0, x.shape[1], len(scratch)):
        tile = scratch[: x.shape[1] - k]
        load_tile(tile, columns[:, k : k + len(tile)], start)
        _add_tile_product(out[first : first + rows], start, x[first : first + rows, k:], tile)


def add_product(out: Tensor, x: Tensor, weight: Tensor) -> None:
    """`out += x @ weight`. `out` has unit stride between columns; the others any strides."""
    (rows, columns), depth = out.shape, x.shape[1]
    if rows * columns * depth == 0:
        return
    tiles, threads = count_tiles(columns), torch.get_num_threads()
    blocks_down = threads // math.gcd(tiles, threads)
    block_rows = -(-rows // (blocks_down * ROWS_AT_ONCE)) * ROWS_AT_ONCE
    blocks = tiles * -(-rows // block_rows)
    work = rows * tiles * LANES * depth
    _add_block(blocks, work, out, x, weight.t(), block_rows, Scratch(min(depth, _DEPTH), LANES))
