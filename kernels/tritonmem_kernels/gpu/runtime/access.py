"""Where a program's data lies, and masked loads and stores of it. Masked lanes load as zero.

Pointers given to device functions point at one batch row. Offsets between rows and within the
memory are int64. Those within one row's weights stay under 32 heads × 2^22 slots and are int32.
"""

from typing import NamedTuple

import triton
import triton.language as tl


class Span(NamedTuple):
    """This program's slots: `start` to `stop` − 1 of the `slots` in batch row `row`."""

    row: tl.tensor
    start: tl.tensor
    stop: tl.tensor
    slots: tl.tensor


class Tile(NamedTuple):
    """Some slots of the memory, at full width."""

    slot: tl.tensor  # [tile_slots,1]
    live: tl.tensor  # [tile_slots,1]: the slots within the span
    offsets: tl.tensor  # [tile_slots,width_block]
    mask: tl.tensor  # [tile_slots,width_block]
    slots: tl.tensor


class Block(NamedTuple):
    """Some slots of every head's weights."""

    slot: tl.tensor  # [1,block_slots]
    offsets: tl.tensor  # [head_block,block_slots]
    mask: tl.tensor  # [head_block,block_slots]


@triton.jit
def own_span(slots: tl.tensor, TILING: tl.constexpr) -> Span:
    start = tl.program_id(1) * TILING.span_slots
    stop = tl.minimum(start + TILING.span_slots, slots)
    return Span(tl.program_id(0).to(tl.int64), start, stop, slots)


@triton.jit
def own_partial(partial_ptr: tl.tensor, span: Span, SIZE: tl.constexpr) -> tl.tensor:
    """This program's place in partial sums of shape [B,parts,SIZE]."""
    return partial_ptr + (span.row * tl.num_programs(1) + tl.program_id(1)) * SIZE


@triton.jit
def tile_at(offset: tl.tensor, span: Span, TILING: tl.constexpr) -> Tile:
    rows = tl.arange(0, TILING.tile_slots)[:, None]
    columns = tl.arange(0, TILING.width_block)[None, :]
    first = span.start + offset
    slot = first + rows
    live = slot < span.stop
    offsets = first.to(tl.int64) * TILING.width + (rows * TILING.width + columns)
    return Tile(slot, live, offsets, live & (columns < TILING.width), span.slots)


@triton.jit
def load_tile(memory_ptr: tl.tensor, tile: Tile) -> tl.tensor:
    return tl.load(memory_ptr + tile.offsets, tile.mask, 0.0)


@triton.jit
def store_tile(memory_ptr: tl.tensor, tile: Tile, values: tl.tensor) -> None:
    tl.debug_barrier()  # steps update the memory in place
    tl.store(memory_ptr + tile.offsets, values, tile.mask)


@triton.jit
def load_column(weights_ptr: tl.tensor, head: tl.tensor, tile: Tile) -> tl.tensor:
    """One head's weights at a tile's slots: [tile_slots,1]."""
    return tl.load(weights_ptr + head * tile.slots + tile.slot, tile.live, 0.0)


@triton.jit
def store_column(weights_ptr: tl.tensor, head: tl.tensor, tile: Tile, values: tl.tensor) -> None:
    tl.store(weights_ptr + head * tile.slots + tile.slot, values, tile.live)


@triton.jit
def load_vector(vectors_ptr: tl.tensor, head: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """One head's row of an [H,W] array: [1,width_block]."""
    columns = tl.arange(0, TILING.width_block)[None, :]
    return tl.load(vectors_ptr + head * TILING.width + columns, columns < TILING.width, 0.0)


@triton.jit
def zero_vectors(HEADS: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    return tl.full((triton.next_power_of_2(HEADS), TILING.width_block), 0, tl.float32)


@triton.jit
def matrix_places(
    like: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Offsets and mask of a dense [ROWS,COLUMNS] array that is held padded, as `like` is."""
    rows = tl.arange(0, like.shape[0])[:, None]
    columns = tl.arange(0, like.shape[1])[None, :]
    return rows * COLUMNS + columns, (rows < ROWS) & (columns < COLUMNS)


@triton.jit
def store_matrix(
    matrix_ptr: tl.tensor, values: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    offsets, mask = matrix_places(values, ROWS, COLUMNS)
    tl.store(matrix_ptr + offsets, values, mask)


@triton.jit
def head_index(TILING: tl.constexpr) -> tl.tensor:
    return tl.arange(0, TILING.head_block)[:, None]


@triton.jit
def block_at(offset: tl.tensor, span: Span, TILING: tl.constexpr) -> Block:
    head = head_index(TILING)
    slot = span.start + offset + tl.arange(0, TILING.block_slots)[None, :]
    return Block(slot, head * span.slots + slot, (head < TILING.heads) & (slot < span.stop))


@triton.jit
def load_block(weights_ptr: tl.tensor, block: Block) -> tl.tensor:
    return tl.load(weights_ptr + block.offsets, block.mask, 0.0)


@triton.jit
def store_block(weights_ptr: tl.tensor, block: Block, values: tl.tensor) -> None:
    tl.store(weights_ptr + block.offsets, values, block.mask)


@triton.jit
def sum_block(values: tl.tensor, block: Block) -> tl.tensor:
    """Each head's sum over a block's live slots: [head_block,1]."""
    return tl.sum(tl.where(block.mask, values, 0.0), 1, keep_dims=True)


@triton.jit
def zero_scalars(TILING: tl.constexpr) -> tl.tensor:
    return tl.full((TILING.head_block, 1), 0, tl.float32)


@triton.jit
def load_scalars(scalars_ptr: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """One number a head: [head_block,1]."""
    head = head_index(TILING)
    return tl.load(scalars_ptr + head, head < TILING.heads, 0)


@triton.jit
def store_scalars(scalars_ptr: tl.tensor, values: tl.tensor, TILING: tl.constexpr) -> None:
    head = head_index(TILING)
    tl.store(scalars_ptr + head, values, head < TILING.heads)


@triton.jit
def board_at(boards_ptr: tl.tensor, index: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """A board is a [parts,H] array on which the programs of a row post for a later stage."""
    return boards_ptr + index * tl.num_programs(1) * TILING.heads


@triton.jit
def post(board_ptr: tl.tensor, values: tl.tensor, TILING: tl.constexpr) -> None:
    store_scalars(board_ptr + tl.program_id(1) * TILING.heads, values, TILING)


@triton.jit
def load_posts(board_ptr: tl.tensor, OTHER: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    """What every part posted: [head_block,part_block]."""
    head = head_index(TILING)
    part = tl.arange(0, TILING.part_block)[None, :]
    mask = (head < TILING.heads) & (part < tl.num_programs(1))
    return tl.load(board_ptr + part * TILING.heads + head, mask, OTHER)


@triton.jit
def copy_weights(
    source_ptr: tl.tensor,
    target_ptr: tl.tensor,
    HEADS: tl.constexpr,
    span: Span,
    TILING: tl.constexpr,
) -> None:
    """Copy the span of the first `HEADS` heads. Source and target may be the same."""
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        mask = block.mask & (head_index(TILING) < HEADS)
        weights = tl.load(source_ptr + block.offsets, mask, 0.0)
        tl.debug_barrier()
        tl.store(target_ptr + block.offsets, weights, mask)


@triton.jit
def copy_memory(
    source_ptr: tl.tensor, target_ptr: tl.tensor, span: Span, TILING: tl.constexpr
) -> None:
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        store_tile(target_ptr, tile, load_tile(source_ptr, tile))
