"""Cosine similarity: the dot product of two vectors, each scaled by 1 / sqrt(x·x + eps²)."""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.products import add_weighted_sum
from tritonmem_kernels.gpu.formulas.sums import sum_along
from tritonmem_kernels.gpu.runtime.access import (
    Tile,
    load_column,
    load_vector,
    matrix_places,
    store_columns,
    unrolled,
    with_column,
    zero_columns,
)


@triton.jit
def inverse_norms(rows: tl.tensor, eps: tl.tensor) -> tl.tensor:
    return tl.rsqrt(sum_along(rows * rows, 1) + eps * eps)


@triton.jit
def unit_key(
    keys_ptr: tl.tensor, head: tl.tensor, eps: tl.tensor, TILING: tl.constexpr
) -> tl.tensor:
    key = load_vector(keys_ptr, head, TILING)
    return key * inverse_norms(key, eps)


@triton.jit
def unit_backward(
    grad: tl.tensor, rows: tl.tensor, inverse: tl.tensor, eps: tl.tensor, TILING: tl.constexpr
) -> tl.tensor:
    """Through u = x · inverse: dx = inverse · (du − u (u·du))."""
    if TILING.width == 1:  # that difference would be rounding error alone
        projected = grad * (eps * inverse) * (eps * inverse)
    else:
        projected = grad - rows * (sum_along(rows * grad, 1) * inverse * inverse)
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
    inverse, cosines = inverse_norms(memory, eps), zero_columns(TILING.heads, TILING)
    for head in tl.range(TILING.heads, loop_unroll_factor=unrolled(TILING.heads)):
        dots = sum_along(memory * unit_key(keys_ptr, head, eps, TILING), 1)
        cosines = with_column(cosines, head, dots * inverse)
    store_columns(cosines_ptr, cosines, TILING.heads, tile)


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
    for head in tl.range(TILING.heads, loop_unroll_factor=unrolled(TILING.heads)):
        grad = load_column(grad_cosines_ptr, head, tile)
        grad_unit += grad * unit_key(keys_ptr, head, eps, TILING)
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
