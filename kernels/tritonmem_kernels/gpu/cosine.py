"""Cosine similarity: the dot product of two vectors, each scaled by 1 / sqrt(x·x + eps²)."""

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.gpu.access import (
    Span,
    Tile,
    load_column,
    load_tile,
    load_vector,
    matrix_places,
    own_partial,
    own_span,
    store_column,
    store_matrix,
    store_tile,
    tile_at,
    zero_vectors,
)
from tritonmem_kernels.gpu.products import add_weighted_sum
from tritonmem_kernels.gpu.tiling import contiguous, memory_grid


@triton.jit
def inverse_norms(rows: tl.tensor, eps: tl.tensor) -> tl.tensor:
    return tl.rsqrt(tl.sum(rows * rows, 1, keep_dims=True) + eps * eps)


@triton.jit
def unit_backward(
    grad: tl.tensor, rows: tl.tensor, inverse: tl.tensor, eps: tl.tensor, TILING: tl.constexpr
) -> tl.tensor:
    """Through u = x · inverse: dx = inverse · (du − u (u·du))."""
    if TILING.width == 1:  # that difference would be rounding error alone
        projected = grad * (eps * inverse) * (eps * inverse)
    else:
        unit = rows * inverse
        projected = grad - unit * tl.sum(unit * grad, 1, keep_dims=True)
    return inverse * projected


@triton.jit
def store_cosines(
    cosines_ptr: tl.tensor,
    memory: tl.tensor,
    keys_ptr: tl.tensor,
    eps: tl.tensor,
    tile: Tile,
    TILING: tl.constexpr,
) -> None:
    inverse = inverse_norms(memory, eps)
    for head in range(TILING.heads):
        key = load_vector(keys_ptr, head, TILING)
        dots = tl.sum(memory * key, 1, keep_dims=True)
        store_column(cosines_ptr, head, tile, dots * inverse_norms(key, eps) * inverse)


@triton.jit
def cosines_backward(
    grad_unit_keys: tl.tensor,
    grad_cosines_ptr: tl.tensor,
    memory: tl.tensor,
    keys_ptr: tl.tensor,
    eps: tl.tensor,
    tile: Tile,
    TILING: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the tile's gradient, and `grad_unit_keys` with the tile's share added."""
    inverse = tl.where(tile.live, inverse_norms(memory, eps), 0.0)  # eps may be 0
    grad_unit = 0.0 * memory  # plain zeros would get another layout, and a costly conversion
    for head in range(TILING.heads):
        grad = load_column(grad_cosines_ptr, head, tile)
        key = load_vector(keys_ptr, head, TILING)
        grad_unit += grad * (key * inverse_norms(key, eps))
        grad_unit_keys = add_weighted_sum(grad_unit_keys, head, grad * inverse, memory)
    return unit_backward(grad_unit, memory, inverse, eps, TILING), grad_unit_keys


@triton.jit
def keys_backward(
    grad_unit_keys: tl.tensor, keys_ptr: tl.tensor, eps: tl.tensor, TILING: tl.constexpr
) -> tl.tensor:
    """It is linear in the gradient, so each program can apply it to its own partial sum."""
    offsets, mask = matrix_places(grad_unit_keys, TILING.heads, TILING.width)
    keys = tl.load(keys_ptr + offsets, mask, 0.0)
    return unit_backward(grad_unit_keys, keys, inverse_norms(keys, eps), eps, TILING)


@triton.jit
def compare_span(
    cosines_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    memory_ptr: tl.tensor,
    eps: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> None:
    """`keys_ptr` and `memory_ptr` are of the whole batch."""
    keys_ptr += span.row * TILING.heads * TILING.width
    memory_ptr += span.row * span.slots * TILING.width
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        store_cosines(cosines_ptr, load_tile(memory_ptr, tile), keys_ptr, eps, tile, TILING)


@triton.jit
def compare_span_backward(
    grad_cosines_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    memory_ptr: tl.tensor,
    grad_keys_ptr: tl.tensor,
    grad_memory_ptr: tl.tensor,
    eps: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> None:
    """All pointers but `grad_cosines_ptr` are of the whole batch."""
    keys_ptr += span.row * TILING.heads * TILING.width
    memory_row = span.row * span.slots * TILING.width
    grad_unit_keys = zero_vectors(TILING.heads, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = load_tile(memory_ptr + memory_row, tile)
        grad_memory, grad_unit_keys = cosines_backward(
            grad_unit_keys, grad_cosines_ptr, memory, keys_ptr, eps, tile, TILING
        )
        store_tile(grad_memory_ptr + memory_row, tile, grad_memory)
    grad_keys = keys_backward(grad_unit_keys, keys_ptr, eps, TILING)
    grad_keys_ptr = own_partial(grad_keys_ptr, span, TILING.heads * TILING.width)
    store_matrix(grad_keys_ptr, grad_keys, TILING.heads, TILING.width)


@triton.jit
def cosine_kernel(
    keys_ptr: tl.tensor,
    memory_ptr: tl.tensor,
    cosines_ptr: tl.tensor,
    eps: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    cosines_ptr += span.row * TILING.heads * slots
    compare_span(cosines_ptr, keys_ptr, memory_ptr, eps, span, TILING)


@triton.jit
def cosine_backward_kernel(
    grad_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    memory_ptr: tl.tensor,
    grad_keys_ptr: tl.tensor,
    grad_memory_ptr: tl.tensor,
    eps: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    grad_ptr += span.row * TILING.heads * slots
    compare_span_backward(
        grad_ptr, keys_ptr, memory_ptr, grad_keys_ptr, grad_memory_ptr, eps, span, TILING
    )


def cosine_similarity(keys: Tensor, memory: Tensor, eps: float) -> tuple[Tensor]:
    grid = memory_grid(memory, keys.shape[1])
    cosines = keys.new_empty(*keys.shape[:2], grid.slots)
    grid.launch(cosine_kernel, *contiguous(keys, memory), cosines, float(eps))
    return (cosines,)


def cosine_similarity_backward(
    grad: Tensor, keys: Tensor, memory: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    grid = memory_grid(memory, keys.shape[1])
    inputs = contiguous(grad, keys, memory)
    grad_keys, grad_memory = grid.partial_sums(*keys.shape[1:]), memory.new_empty(memory.shape)
    grid.launch(cosine_backward_kernel, *inputs, grad_keys, grad_memory, float(eps))
    return grid.total(grad_keys), grad_memory
