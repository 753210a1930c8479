"""The layout of a memory inside a kernel: tiles `[W,LANES]` of consecutive slots.

With slots innermost every loop is full vectors at any width, and a tile stays in the first-level
cache while each head visits it. Slots past the last are zero, and have zero weight.
"""

from tritonmem_kernels.cpu.runtime.jit import Array, Vector, device, inlined
from tritonmem_kernels.cpu.simd.access import get, prefetch, put, transpose_block
from tritonmem_kernels.cpu.simd.rows import copy
from tritonmem_kernels.cpu.simd.vector import BLOCK, LANES

_FAR_APART = 2**16  # bytes between rows, in a memory that is updated in place and fits no cache


@inlined
def count_tiles(slots: int) -> int:
    return (slots + LANES - 1) // LANES


@device
def _transpose(target: Array, source: Array, matrix: Array) -> None:
    """`matrix` is one of the two. Blocks skip about in it, so its next tile is asked for."""
    ahead = len(matrix) if matrix.shape[1] * matrix.itemsize == matrix.strides[0] else 0
    line, lines = 0, BLOCK if ahead == LANES else 0
    for row in range(0, target.shape[1], BLOCK):
        for column in range(0, target.shape[0], BLOCK):
            transpose_block(target, source, row, column)
            for _ in range(lines):
                prefetch(matrix, ahead, line * BLOCK)
                line += 1


@device
def load_tile(tile: Array, matrix: Array, start: int) -> None:
    """From the slots of `matrix [N,W]`, of any strides, that begin at `start`."""
    slots = matrix[start : start + tile.shape[1]]
    if matrix.strides[1] == matrix.itemsize:
        _transpose(tile, slots, slots)
    else:
        for w in range(len(tile)):
            copy(tile[w], slots[:, w])


@device
def store_tile(matrix: Array, start: int, tile: Array) -> None:
    slots = matrix[start : start + LANES]
    _transpose(slots, tile, slots)


@device
def load_tiles(tiles: Array, matrix: Array) -> None:
    for index in range(len(tiles)):
        load_tile(tiles[index], matrix, index * LANES)


@device
def store_tiles(matrix: Array, tiles: Array) -> None:
    for index in range(len(tiles)):
        store_tile(matrix, index * LANES, tiles[index])


@inlined
def fill_tile(tile: Array, value: Vector) -> None:
    for w in range(len(tile)):
        put(tile, w, value)


@inlined
def copy_tile(target: Array, source: Array) -> None:
    for w in range(len(target)):
        put(target, w, get(source, w))


@inlined
def look_ahead(tile: Array, w: int) -> None:
    """Ask for row w of the next tile, where the rows are more streams than a processor follows."""
    if tile.strides[0] > _FAR_APART:
        for lane in range(LANES, 2 * LANES, BLOCK):
            prefetch(tile, w, lane)
