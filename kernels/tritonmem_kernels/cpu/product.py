"""Matrix products, with a weight's columns as the slots of tiles.

The time loop runs inside one thread per group of rows, where torch's products cannot be called.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tritonmem_kernels.contract import Block, Product, Weight
from tritonmem_kernels.cpu import moves
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.runtime.kernel import Kernel
from tritonmem_kernels.cpu.runtime.recording import new_empty
from tritonmem_kernels.cpu.runtime.threads import count_parts
from tritonmem_kernels.cpu.simd.access import add_dots, load, store
from tritonmem_kernels.cpu.simd.contractions import AT_ONCE, add_projections
from tritonmem_kernels.cpu.simd.tiles import count_tiles, load_tile
from tritonmem_kernels.cpu.simd.vector import BLOCK, LANES

MULTIPLY_ADDS_PER_WORK = 8
# For so few, a weight is read as it is: making tiles, and handing them to other cores, costs more.
FEW_ROWS = 16

_WORK_PER_UNPACKED = 6  # number of a weight, whose product waits for the cache
_TILE = Scratch(128, LANES)  # stays in the first-level cache while the left side streams past
_NO_BIAS = torch.zeros(1, dtype=torch.float32, device="cpu")
_ONE = torch.ones(1, 1, dtype=torch.float32, device="cpu")


class Packed(NamedTuple):
    """A weight as the loop takes it: in tiles, or for few rows in blocks. The others are empty."""

    tiles: Array
    blocks: tuple[Block, Block, Block]
    size: int  # of the weight


@device
def _add_unpacked(out: Array, x: Array, weight: Array) -> None:
    """`out += x @ weightᵀ`"""
    for start in range(0, len(weight), BLOCK):
        for row in range(len(out)):
            add_dots(out[row], weight, x[row], start)


@device
def product(out: Array, x: Array, weight: Packed) -> None:
    for index in range(len(weight.tiles)):
        add_projections(out, index * LANES, x, weight.tiles[index])
    for matrix, row, column in weight.blocks:
        if len(matrix):
            rows, columns = matrix.shape
            _add_unpacked(out[:, row : row + rows], x[:, column : column + columns], matrix)


@Kernel
def _product_by_columns(index: int, out: Array, x: Array, weight: Packed) -> None:
    for matrix, row, column in weight.blocks:
        first, last = max(index * LANES - row, 0), min((index + 1) * LANES - row, len(matrix))
        if first < last:
            taken = x[:, column : column + matrix.shape[1]]
            _add_unpacked(out[:, row + first : row + last], taken, matrix[first:last])


def take_ahead(out: Tensor, x: Tensor, weight: Packed) -> Packed:
    """Do `product` now if threads would share it, and return the weight that is left to do."""
    columns, work = count_tiles(out.shape[1]), _WORK_PER_UNPACKED * weight.size
    if len(weight.tiles) or count_parts(columns, work) == 1:
        return weight
    _product_by_columns(columns, work, out, x, weight)
    return Packed(weight.tiles, (Block(weight.blocks[0].matrix[:0], 0, 0),) * 3, 0)


@Kernel
def _pack(index: int, blocks: list) -> None:
    """Fill each weight's tile `index`. A block leaves zeros after its last row."""
    start = index * LANES
    for i in range(len(blocks)):
        tiles, (matrix, row, column) = blocks[i]
        if index < len(tiles) and row < start + LANES:
            tile = tiles[index, column : column + matrix.shape[1], max(row - start, 0) :]
            load_tile(tile, matrix, max(start - row, 0))


def pack(weights: Sequence[Weight], backward: bool, rows: int) -> list[Packed]:
    like = weights[0].blocks[0].matrix
    no_blocks = (Block(like[:0], 0, 0),) * 3
    packed, to_fill, work = [], [], 0
    for outputs, inputs, blocks in weights:
        size = outputs * inputs
        if not backward and rows <= FEW_ROWS and all(x.matrix.stride(1) == 1 for x in blocks):
            packed.append(Packed(new_empty(like, (0, 0, 0)), (*blocks, *no_blocks)[:3], size))  # type: ignore[arg-type]
            continue
        if backward:
            blocks = [Block(matrix.T, column, row) for matrix, row, column in blocks]
            outputs, inputs = inputs, outputs
        tiles = new_empty(like, (count_tiles(outputs), inputs, LANES))
        if sum([x.matrix.numel() for x in blocks]) < size:
            moves.copy(tiles, 0.0)
        packed.append(Packed(tiles, no_blocks, size))
        to_fill += [(tiles, block) for block in blocks]
        work += size
    if to_fill:
        _pack(max([len(tiles) for tiles, _ in to_fill]), work, to_fill)
    return packed


@device
def _add_tiled(out: Array, x: Array, weight: Array, scratch: Array) -> None:
    """`out += x @ weightᵀ`, for any strides of `x` and `weight`."""
    for start in range(0, len(weight), LANES):
        for k in range(0, weight.shape[1], len(scratch)):
            tile = scratch[: weight.shape[1] - k]
            load_tile(tile, weight[:, k : k + len(tile)], start)
            add_projections(out, start, x[:, k:], tile)


@Kernel
def _multiply(part: int, parts: int, products: list, scratch: Array) -> None:
    for i in range(len(products)):
        out, x, weight, bias, is_unpacked = products[i]
        first, last = 0, count_tiles(out.shape[1])
        if len(out) >= 4 * AT_ONCE * parts:
            size = -(-len(out) // (AT_ONCE * parts)) * AT_ONCE
            out, x = out[part * size : (part + 1) * size], x[part * size : (part + 1) * size]
        else:
            first, last = part * last // parts, (part + 1) * last // parts
        for start in range(first * LANES, last * LANES, LANES):
            base, columns = load(bias, start), slice(start, start + LANES)
            for row in range(len(out)):
                store(out[row], start, base)
            if is_unpacked:
                _add_unpacked(out[:, columns], x, weight[columns])
            else:
                _add_tiled(out[:, columns], x, weight[columns], scratch)


def multiply(products: Sequence[Product]) -> None:
    items, work = [], 0
    for out, x, weight, bias in products:
        is_unpacked = len(x) <= FEW_ROWS and x.stride(1) == weight.stride(0) == 1
        bias = _NO_BIAS if bias is None else moves.contiguous(bias)
        items.append((out, x, weight.T, bias, is_unpacked))
        work += x.numel() * (out.shape[1] + LANES // 2) // MULTIPLY_ADDS_PER_WORK
        work += _WORK_PER_UNPACKED * weight.numel() * is_unpacked
    parts = count_parts(work, work)
    _multiply(parts, work, parts, items, _TILE)


def sum_rows(out: Tensor, x: Tensor) -> None:
    multiply([Product(out[None], _ONE.expand(1, len(x)), x)])
