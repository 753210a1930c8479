"""How a batch row's slots are dealt out to programs.

Every kernel runs on a grid of (batch rows, parts), and a program owns one span of a row's slots.
Work that needs another span's results is cut into stages. With one part, a single launch runs
all the stages with barriers between them; with more, each stage is a launch.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritonmem_kernels.gpu.runtime.launch import Programs, launch

# Sizes of the memory, in numbers, with the width rounded up to a power of two.
SINGLE_PROGRAM_ELEMENTS = 32768  # up to here, walking the tiles costs less than more launches
TILE_ELEMENTS = 4096
SPAN_TILES = 2  # at least, as each program also loads the controls and stores partial sums
MAX_PARTS = 512  # about four programs for each multiprocessor of an H100 at batch 1
BLOCK_ELEMENTS = 1024  # of the heads' weights at a time

VECTOR = 4  # the numbers in a thread's widest load
FEW_WARPS, MANY_WARPS = 4, 8
MAX_REGISTERS = 255
SHARED_REGISTERS = {FEW_WARPS: 168, MANY_WARPS: 128}  # three or two programs fit a multiprocessor
WARP_SLOTS = 32 * VECTOR  # the weights of one head that a warp loads at once
NARROW = 8  # a width up to which `WARP_SLOTS` slots are too little work for a tile


class Tiling(NamedTuple):
    """The compile-time sizes. Blocks and tiles are powers of two."""

    width: int
    heads: int
    warps: int
    registers: int  # at most, of a thread
    width_block: int
    head_block: int
    part_block: int
    span_slots: int  # known, so that a loop over a single tile is no loop
    tile_slots: int  # a tile is [tile_slots, width_block] of the memory
    block_slots: int  # a block is [head_block, block_slots] of the weights
    vector_rows: int  # of a tile, that all threads together load at once
    column_block: int  # partial sums are added up [part_block, column_block] at a time
    even: bool  # whether every span is full, so that tiles need no mask on their slots
    resident: bool = False  # whether the memory is one tile that stays in registers


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


@functools.lru_cache(maxsize=256)
def tiling_for(slots: int, width: int, heads: int) -> Tiling:
    width_block, head_block = power_of_two(width), power_of_two(heads)
    single, wide_loads = slots * width_block <= SINGLE_PROGRAM_ELEMENTS, width % VECTOR == 0
    # A thread's registers hold 32 numbers of a tile if it loads them four at a time, else 16.
    in_many_warps = TILE_ELEMENTS * (2 if wide_loads else 1)
    # A tile should have fewer slots and columns than the program has threads. Otherwise Triton lays
    # out a column or a row by itself, and passes it through shared memory at every use.
    most_slots = WARP_SLOTS if width_block > NARROW else BLOCK_ELEMENTS
    elements = in_many_warps if single else TILE_ELEMENTS
    tile_slots = max(min(elements // width_block, most_slots, power_of_two(slots)), 1)
    short_sides = max(tile_slots, width_block) < 32 * FEW_WARPS
    fits_few = tile_slots * width_block <= in_many_warps * FEW_WARPS // MANY_WARPS
    warps = FEW_WARPS if short_sides and fits_few else MANY_WARPS

    tiles = ceil_div(slots, tile_slots)
    # Every program reads every part's softmax summary, so many heads allow fewer parts.
    max_parts = min(max(2048 // head_block, 128), MAX_PARTS)
    span_slots = tile_slots * (tiles if single else max(ceil_div(tiles, max_parts), SPAN_TILES))
    part_block = power_of_two(ceil_div(slots, span_slots))
    if single and slots <= 2 * WARP_SLOTS:
        head_block = max(head_block, warps)  # with a warp a head, a sum over slots needs no barrier
    roomy = single or not wide_loads or head_block * width_block >= BLOCK_ELEMENTS
    return Tiling(
        width=width,
        heads=heads,
        warps=warps,
        registers=MAX_REGISTERS if roomy else SHARED_REGISTERS[warps],
        width_block=width_block,
        head_block=head_block,
        part_block=part_block,
        span_slots=span_slots,
        tile_slots=tile_slots,
        block_slots=max(min(BLOCK_ELEMENTS // head_block, power_of_two(span_slots)), 1),
        vector_rows=min(32 * warps * VECTOR // width_block, tile_slots),
        column_block=min(TILE_ELEMENTS // part_block, 32 * warps),
        even=slots % span_slots == 0,
    )


class Grid:
    """The programs for one problem. Nothing but their number depends on the batch."""

    def __init__(self, like: Tensor, batch: int, slots: int, width: int, heads: int) -> None:
        self.like, self.batch, self.slots = like, batch, slots
        self.tiling = tiling_for(slots, width, heads)
        self.parts = ceil_div(slots, self.tiling.span_slots)

    def per_slot(self, arrays: int) -> Tensor:
        """Scratch for `arrays` numbers a head and slot."""
        return self.like.new_empty(self.batch, arrays, self.tiling.heads, self.slots)

    def boards(self, count: int, dtype: torch.dtype = torch.float32) -> Tensor | int:
        """Scratch on which each program posts one number a head for the others, if any."""
        if self.parts == 1:
            return 0
        return self.like.new_empty(self.batch, count, self.tiling.heads, self.parts, dtype=dtype)

    def partial_sums(self, *shape: int) -> Tensor:
        """Room for each program's share of a sum over slots."""
        return self.like.new_empty(self.batch, self.parts, *shape)

    def total(self, partial_sums: Tensor) -> Tensor:
        return partial_sums[:, 0] if self.parts == 1 else partial_sums.sum(1)

    def launch(self, kernel: Any, *arguments: object, **constants: object) -> None:
        programs = Programs(self.batch, self.parts, self.tiling.warps, self.tiling.registers)
        with torch.cuda.device_of(self.like):
            launch(kernel, programs, *arguments, self.slots, self.tiling, **constants)

    def launch_stages(self, kernel: Any, stages: int, *arguments: object) -> None:
        together = stages if self.parts == 1 else 1
        for first in range(0, stages, together):
            self.launch(kernel, *arguments, FIRST=first, STOP=first + together)


def memory_grid(memory: Tensor, heads: int) -> Grid:
    batch, slots, width = memory.shape
    return Grid(memory, batch, slots, width, heads)


def weights_grid(weights: Tensor) -> Grid:
    """Without a memory, a slot is as much work as it has heads."""
    batch, heads, slots = weights.shape
    return Grid(weights, batch, slots, heads, heads)


def contiguous(*tensors: Tensor) -> list[Tensor]:
    """Kernels address dense tensors only, which keeps their loads coalesced."""
    return [tensor.contiguous() for tensor in tensors]
