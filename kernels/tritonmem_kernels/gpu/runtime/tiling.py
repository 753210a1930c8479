"""How a batch row's slots are dealt out to programs, and how kernels are launched.

Every kernel runs on a grid of (batch rows, parts), and a program owns one span of a row's slots.
Work that needs another span's results is cut into stages. With one part, a single launch runs
all the stages with barriers between them; with more, each stage is a launch.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

TILE_ELEMENTS = 4096  # of the memory at a time: 16 a thread, so that the backward does not spill
BLOCK_ELEMENTS = 1024  # of the heads' weights at a time
SINGLE_PROGRAM_TILES = 4  # up to here, walking the tiles is taken to cost less than more launches
MAX_PARTS = 512  # about four programs for each multiprocessor of an H100 at batch 1
MAX_COLUMNS = 256  # of the interface at a time
ELEMENTS_PER_WARP = 512


class Tiling(NamedTuple):
    """The compile-time sizes. Blocks and tiles are powers of two."""

    width: int
    heads: int
    width_block: int
    head_block: int
    part_block: int
    span_slots: int  # known, so that a loop over a single tile is no loop
    tile_slots: int  # a tile is [tile_slots, width_block] of the memory
    block_slots: int  # a block is [head_block, block_slots] of the weights
    column_block: int  # partial sums are added up [part_block, column_block] at a time


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


class Grid:
    """The launches for one problem. Nothing but the number of programs depends on the batch."""

    def __init__(self, like: Tensor, batch: int, slots: int, width: int, heads: int) -> None:
        width_block, head_block = _power_of_two(width), _power_of_two(heads)
        tile_slots = max(min(TILE_ELEMENTS // width_block, BLOCK_ELEMENTS, _power_of_two(slots)), 1)
        tiles = _ceil_div(slots, tile_slots)
        # Every program reads every part's softmax summary, so many heads allow fewer parts.
        max_parts = min(max(2048 // head_block, 128), MAX_PARTS)
        span_tiles = tiles if tiles <= SINGLE_PROGRAM_TILES else _ceil_div(tiles, max_parts)
        self.like, self.batch, self.slots = like, batch, slots
        self.parts = _ceil_div(tiles, span_tiles)
        part_block = _power_of_two(self.parts)
        block_slots = min(BLOCK_ELEMENTS // head_block, _power_of_two(span_tiles * tile_slots))
        warps = max(tile_slots * width_block // ELEMENTS_PER_WARP, 4)
        self.options = {"num_warps": warps, "enable_fp_fusion": True}
        if torch.version.hip is None:
            # Left to itself, ptxas spills a little for occupancy. At 128, two programs fit an SM.
            roomy = self.parts == 1 or head_block * width_block >= TILE_ELEMENTS
            self.options["maxnreg"] = 255 if roomy else 128
        self.tiling = Tiling(
            width=width,
            heads=heads,
            width_block=width_block,
            head_block=head_block,
            part_block=part_block,
            span_slots=span_tiles * tile_slots,
            tile_slots=tile_slots,
            block_slots=max(block_slots, 1),
            column_block=min(TILE_ELEMENTS // part_block, MAX_COLUMNS),
        )

    def per_slot(self, arrays: int) -> Tensor:
        """Scratch for `arrays` numbers a head and slot."""
        return self.like.new_empty(self.batch, arrays, self.tiling.heads, self.slots)

    def boards(self, count: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Scratch on which each program posts one number a head for the others."""
        return self.like.new_empty(self.batch, count, self.parts, self.tiling.heads, dtype=dtype)

    def partial_sums(self, *shape: int) -> Tensor:
        """Room for each program's share of a sum over slots."""
        return self.like.new_empty(self.batch, self.parts, *shape)

    def total(self, partial_sums: Tensor) -> Tensor:
        return partial_sums[:, 0] if self.parts == 1 else partial_sums.sum(1)

    def launch(self, kernel: Any, *arguments: object, **constants: object) -> None:
        with torch.cuda.device_of(self.like):
            kernel[self.batch, self.parts](
                *arguments, self.slots, self.tiling, **constants, **self.options
            )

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
