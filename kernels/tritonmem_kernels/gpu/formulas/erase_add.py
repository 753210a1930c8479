"""The NTM's write: memory · Π_h (1 − w_h ⊗ e_h) + Σ_h w_h ⊗ a_h."""

from typing import NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.products import add_outer, add_weighted_sum
from tritonmem_kernels.gpu.formulas.sums import sum_along
from tritonmem_kernels.gpu.runtime.access import Tile, load_column, load_vector, with_column


class EraseAdd(NamedTuple):
    """One batch row's write."""

    weights_ptr: tl.tensor
    erase_ptr: tl.tensor
    add_ptr: tl.tensor


@triton.jit
def erase_tile(
    memory: tl.tensor,
    write: EraseAdd,
    skipped: tl.tensor,
    HEADS: tl.constexpr,
    tile: Tile,
    TILING: tl.constexpr,
) -> tl.tensor:
    """Apply the erasures of all heads but `skipped`, which may be None. It is its own transpose."""
    for index in range(HEADS - (skipped is not None)):
        head = index if skipped is None else index + tl.where(index < skipped, 0, 1)
        weights = load_column(write.weights_ptr, head, tile)
        memory *= 1.0 - weights * load_vector(write.erase_ptr, head, TILING)
    return memory


@triton.jit
def erase_add_tile(
    memory: tl.tensor, write: EraseAdd, HEADS: tl.constexpr, tile: Tile, TILING: tl.constexpr
) -> tl.tensor:
    erased = erase_tile(memory, write, None, HEADS, tile, TILING)
    return add_outer(erased, write.weights_ptr, write.add_ptr, HEADS, tile, TILING)


@triton.jit
def erase_add_heads_backward(
    grad_weights: tl.tensor,
    FIRST_COLUMN: tl.constexpr,
    grad_erase: tl.tensor,
    grad_add: tl.tensor,
    grad: tl.tensor,
    memory: tl.tensor,
    write: EraseAdd,
    HEADS: tl.constexpr,
    tile: Tile,
    TILING: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Fill in the weights' gradient from `FIRST_COLUMN` on, and add to those of the vectors.

    With x = grad · memory · (the other heads' erasures), which no division can give at 0:
    dw = Σ_columns (grad · a − x · e),  de = −Σ_slots w · x,  da = Σ_slots w · grad.
    """
    for head in range(HEADS):
        exposed = erase_tile(grad * memory, write, head, HEADS, tile, TILING)
        erase = load_vector(write.erase_ptr, head, TILING)
        add = load_vector(write.add_ptr, head, TILING)
        column = sum_along(grad * add - exposed * erase, 1)
        grad_weights = with_column(grad_weights, FIRST_COLUMN + head, column)
        weights = load_column(write.weights_ptr, head, tile)
        grad_erase = add_weighted_sum(grad_erase, head, -weights, exposed)
        grad_add = add_weighted_sum(grad_add, head, weights, grad)
    return grad_weights, grad_erase, grad_add
