"""Matrix products, with a weight's columns as the slots of tiles.

The time loop runs inside one thread per group of rows, where torch's products cannot be called.
"""

from collections.abc import Sequence
from itertools import accumulate, repeat

import torch
from torch import Tensor

from tritonmem_kernels.contract import Product
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.runtime.launch import Kernel
from tritonmem_kernels.cpu.runtime.pool import new_empty
from tritonmem_kernels.cpu.runtime.threads import count_parts
from tritonmem_kernels.cpu.simd.access import load, store
from tritonmem_kernels.cpu.simd.contractions import AT_ONCE, add_projections
from tritonmem_kernels.cpu.simd.rows import inner
from tritonmem_kernels.cpu.simd.tiles import count_tiles, load_tile
from tritonmem_kernels.cpu.simd.vector import LANES, splat, total

_TILE = Scratch(128, LANES)  # stays in the first-level cache while the left side streams past
MULTIPLY_ADDS_PER_WORK = 8
_NO_BIAS = torch.zeros(1, dtype=torch.float32, device="cpu")


@device
def product(out: Array, x: Array, tiles: Array) -> None:
    for index in range(len(tiles)):
        add_projections(out, index * LANES, x, tiles[index])


@device
def add_linear(out: Array, x: Array, weight: Array, bias: Array) -> None:
    """`out += weight @ x + bias` for one row `x`, for which packing would not pay."""
    grouped = len(weight) - len(weight) % AT_ONCE
    for i in range(0, grouped, AT_ONCE):
        a = b = c = d = splat(0.0)
        for k in range(0, len(x), LANES):
            part = load(x, k)
            a += part * load(weight[i], k)
            b += part * load(weight[i + 1], k)
            c += part * load(weight[i + 2], k)
            d += part * load(weight[i + 3], k)
        out[i] += total(a) + bias[i]
        out[i + 1] += total(b) + bias[i + 1]
        out[i + 2] += total(c) + bias[i + 2]
        out[i + 3] += total(d) + bias[i + 3]
    for i in range(grouped, len(weight)):
        out[i] += inner(x, weight[i]) + bias[i]


@Kernel
def _pack(index: int, blocks: list, backward: bool) -> None:
    """Fill each weight's tile `index`, from blocks that begin at column `offset` of the weight."""
    start = index * LANES
    for i in range(len(blocks)):
        tiles, block, offset = blocks[i]
        if index >= len(tiles):
            continue
        if not backward:
            load_tile(tiles[index, offset : offset + block.shape[1]], block, start)
        elif offset < start + LANES:
            load_tile(tiles[index, :, max(offset - start, 0) :], block.T, max(start - offset, 0))


def pack(weights: Sequence[Sequence[Tensor]], backward: bool) -> list[Tensor]:
    blocks: list[tuple[Tensor, Tensor, int]] = []
    packed, work = [], 0
    for weight in weights:
        rows, sizes = weight[0].shape[0], [block.shape[1] for block in weight]
        depth, columns = (rows, sum(sizes)) if backward else (sum(sizes), rows)
        packed.append(new_empty(weight[0], (count_tiles(columns), depth, LANES)))
        blocks += zip(repeat(packed[-1]), weight, accumulate(sizes, initial=0))
        work += depth * columns
    _pack(max([tiles.shape[0] for tiles in packed]), work, blocks, backward)
    return packed


@Kernel
def _multiply(part: int, parts: int, products: list, scratch: Array) -> None:
    for i in range(len(products)):
        out, x, weight, bias = products[i]
        first, last = 0, count_tiles(out.shape[1])
        if len(out) >= 4 * AT_ONCE * parts:
            size = -(-len(out) // (AT_ONCE * parts)) * AT_ONCE
            out, x = out[part * size : (part + 1) * size], x[part * size : (part + 1) * size]
        else:
            first, last = part * last // parts, (part + 1) * last // parts
        for start in range(first * LANES, last * LANES, LANES):
            base = load(bias, start)
            for row in range(len(out)):
                store(out[row], start, base)
            for k in range(0, len(weight), len(scratch)):
                tile = scratch[: len(weight) - k]
                load_tile(tile, weight[k : k + len(tile)].T, start)
                add_projections(out, start, x[:, k:], tile)


def multiply(products: Sequence[Product]) -> None:
    items, work = [], 0
    for out, x, weight, bias in products:
        items.append((out, x, weight, _NO_BIAS if bias is None else bias.contiguous()))
        work += x.numel() * (out.shape[1] + LANES // 2) // MULTIPLY_ADDS_PER_WORK
    parts = count_parts(work, work)
    _multiply(parts, work, parts, items, _TILE)
