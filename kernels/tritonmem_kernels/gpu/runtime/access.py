"""Where a program's data lies, and masked loads and stores of it. Masked lanes load as zero.

Pointers given to device functions point at one batch row. Offsets between rows and within the
memory are int64. Those within one row's weights stay under 32 heads × 2^22 slots and are int32.
"""

from typing import NamedTuple

import triton
import triton.language as tl

MAX_UNROLLED = 4  # heads or taps; more are walked in a loop, which compiles faster


class Span(NamedTuple):
    """This program's slots: `start` to `stop` − 1 of the `slots` in batch row `row`."""

    row: tl.tensor
    start: tl.tensor
    stop: tl.tensor
    slots: tl.tensor
    parts: tl.tensor


class Tile(NamedTuple):
    """Some slots of the memory, at full width."""

    slot: tl.tensor  # [tile_slots,1]
    live: tl.tensor  # [tile_slots,1]: the slots within the span
    first: tl.tensor
    rows: tl.tensor  # [tile_slots,1]: `slot` − `first`
    offsets: tl.tensor  # [tile_slots,width_block], from the first slot's
    mask: tl.tensor  # [tile_slots,width_block]
    slots: tl.tensor
    width: tl.tensor


class Block(NamedTuple):
    """Some slots of every head's weights."""

    slot: tl.tensor  # [1,block_slots]
    offsets: tl.tensor  # [head_block,block_slots]
    mask: tl.tensor  # [head_block,block_slots]


@triton.constexpr_function
def unrolled(count: int) -> int:
    """The `loop_unroll_factor` of a loop over `count` heads or taps."""
    return count if 0 < count <= MAX_UNROLLED else 1


@triton.jit
def below(index: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """`index < SIZE` for an index under `BLOCK`, as a constant where that saves a mask."""
    return tl.full(index.shape, True, tl.int1) if SIZE == BLOCK else index < SIZE


@triton.jit
def own_row() -> tl.tensor:
    return tl.program_id(0).to(tl.int64)


@triton.jit
def entry(index: tl.tensor) -> tl.tensor:
    """This program's row in entry `index` of a buffer [entries,B,...]."""
    return tl.cast(index, tl.int64) * tl.num_programs(0) + own_row()


@triton.jit
def own_span(slots: tl.tensor, TILING: tl.constexpr) -> Span:
    slots = tl.cast(slots, tl.int32)
    start = (0 if TILING.part_block == 1 else tl.program_id(1)) * tl.cast(
        TILING.span_slots, tl.int32
    )
    stop = tl.minimum(start + TILING.span_slots, slots)
    return Span(own_row(), start, stop, slots, tl.cdiv(slots, TILING.span_slots))


@triton.jit
def own_partial(partial_ptr: tl.tensor, span: Span, SIZE: tl.constexpr) -> tl.tensor:
    """This program's place in partial sums of shape [B,parts,SIZE]."""
    return partial_ptr + (span.row * span.parts + tl.program_id(1)) * SIZE


@triton.jit
def tile_at(offset: tl.tensor, span: Span, TILING: tl.constexpr) -> Tile:
    rows = tl.arange(0, TILING.tile_slots)[:, None]
    columns = tl.arange(0, TILING.width_block)[None, :]
    first = span.start + offset
    slot = first + rows
    live = tl.full(slot.shape, True, tl.int1) if TILING.even else slot < span.stop
    mask = live & below(columns, TILING.width, TILING.width_block)
    width = tl.cast(TILING.width, tl.int64)
    return Tile(slot, live, first, rows, rows * TILING.width + columns, mask, span.slots, width)


@triton.jit
def load_tile(memory_ptr: tl.tensor, tile: Tile) -> tl.tensor:
    return tl.load(memory_ptr + tile.first * tile.width + tile.offsets, tile.mask, 0.0)


@triton.jit
def store_tile(memory_ptr: tl.tensor, tile: Tile, values: tl.tensor) -> None:
    tl.store(memory_ptr + tile.first * tile.width + tile.offsets, values, tile.mask)


@triton.jit
def load_column(weights_ptr: tl.tensor, head: tl.tensor, tile: Tile) -> tl.tensor:
    """One head's weights at a tile's slots: [tile_slots,1]."""
    return tl.load(weights_ptr + (head * tile.slots + tile.first) + tile.rows, tile.live, 0.0)


@triton.jit
def zero_columns(HEADS: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    """Room for a column of each head. Storing them together takes the barriers of storing one."""
    return tl.full((TILING.tile_slots, triton.next_power_of_2(HEADS)), 0, tl.float32)


@triton.jit
def with_column(columns: tl.tensor, head: tl.tensor, column: tl.tensor) -> tl.tensor:
    return tl.where(tl.arange(0, columns.shape[1])[None, :] == head, column, columns)


@triton.jit
def store_columns(
    weights_ptr: tl.tensor, columns: tl.tensor, HEADS: tl.constexpr, tile: Tile
) -> None:
    head = tl.arange(0, columns.shape[1])[None, :]
    mask = tile.live & below(head, HEADS, columns.shape[1])
    tl.store(weights_ptr + tile.first + (head * tile.slots + tile.rows), columns, mask)


@triton.jit
def load_vector(vectors_ptr: tl.tensor, head: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """One head's row of an [H,W] array: [1,width_block]."""
    columns = tl.arange(0, TILING.width_block)[None, :]
    mask = below(columns, TILING.width, TILING.width_block)
    return tl.load(vectors_ptr + head * TILING.width + columns, mask, 0.0)


@triton.jit
def zero_vectors(HEADS: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    """Room for a vector of each head, with spare rows that make it lie in the threads as a tile."""
    ROWS: tl.constexpr = max(triton.next_power_of_2(HEADS), TILING.vector_rows)
    return tl.full((ROWS, TILING.width_block), 0, tl.float32)


@triton.jit
def matrix_places(
    like: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Offsets and mask of a dense [ROWS,COLUMNS] array that is held padded, as `like` is."""
    rows = tl.arange(0, like.shape[0])[:, None]
    columns = tl.arange(0, like.shape[1])[None, :]
    mask = below(rows, ROWS, like.shape[0]) & below(columns, COLUMNS, like.shape[1])
    return rows * COLUMNS + columns, mask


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
def real_heads(TILING: tl.constexpr) -> tl.tensor:
    return below(head_index(TILING), TILING.heads, TILING.head_block)


@triton.jit
def block_at(offset: tl.tensor, span: Span, TILING: tl.constexpr) -> Block:
    slot = span.start + offset + tl.arange(0, TILING.block_slots)[None, :]
    full: tl.constexpr = TILING.even and TILING.span_slots % TILING.block_slots == 0
    live = tl.full(slot.shape, True, tl.int1) if full else slot < span.stop
    return Block(slot, head_index(TILING) * span.slots + slot, real_heads(TILING) & live)


@triton.jit
def load_block(weights_ptr: tl.tensor, block: Block) -> tl.tensor:
    return tl.load(weights_ptr + block.offsets, block.mask, 0.0)


@triton.jit
def load_sum(arrays: tl.tuple, block: Block) -> tl.tensor:
    """The sum of some arrays of weights. After the first, a number stands for an absent one."""
    total = load_block(arrays[0], block)
    for index in tl.static_range(1, len(arrays)):
        if arrays[index].dtype.is_ptr():
            total += load_block(arrays[index], block)
    return total


@triton.jit
def store_block(weights_ptr: tl.tensor, block: Block, values: tl.tensor) -> None:
    tl.store(weights_ptr + block.offsets, values, block.mask)


@triton.jit
def zero_scalars(TILING: tl.constexpr) -> tl.tensor:
    return tl.full((TILING.head_block, 1), 0, tl.float32)


@triton.jit
def zero_rows(SIZE: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    """Room for `SIZE` numbers a head, at least a warp wide so that each head stays in its own."""
    return tl.full((TILING.head_block, max(triton.next_power_of_2(SIZE), 32)), 0, tl.float32)


@triton.jit
def load_scalars(scalars_ptr: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """One number a head: [head_block,1]."""
    return tl.load(scalars_ptr + head_index(TILING), real_heads(TILING), 0)


@triton.jit
def store_scalars(scalars_ptr: tl.tensor, values: tl.tensor, TILING: tl.constexpr) -> None:
    tl.store(scalars_ptr + head_index(TILING), values, real_heads(TILING))


@triton.jit
def board_at(
    boards_ptr: tl.tensor, index: tl.tensor, span: Span, TILING: tl.constexpr
) -> tl.tensor:
    """A board is an [H,parts] array on which the programs of a row post for a later stage."""
    return boards_ptr + index * span.parts * TILING.heads


@triton.jit
def post(board_ptr: tl.tensor, values: tl.tensor, span: Span, TILING: tl.constexpr) -> None:
    places = head_index(TILING) * span.parts + tl.program_id(1)
    tl.store(board_ptr + places, values, real_heads(TILING))


@triton.jit
def load_posts(
    board_ptr: tl.tensor, OTHER: tl.constexpr, span: Span, TILING: tl.constexpr
) -> tl.tensor:
    """What every part posted: [head_block,part_block]."""
    part = tl.arange(0, TILING.part_block)[None, :]
    mask = real_heads(TILING) & (part < span.parts)
    return tl.load(board_ptr + head_index(TILING) * span.parts + part, mask, OTHER)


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
