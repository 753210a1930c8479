"""`cosine_similarity` and `content_weights`."""

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.gpu.formulas.cosine import cosines_backward, keys_backward, store_cosines
from tritonmem_kernels.gpu.functions.softmax import softmax_backward_stage, softmax_stage
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    load_scalars,
    load_tile,
    own_partial,
    own_span,
    store_matrix,
    store_tile,
    tile_at,
    zero_vectors,
)
from tritonmem_kernels.gpu.runtime.tiling import contiguous, memory_grid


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


@triton.jit
def content_kernel(
    keys_ptr: tl.tensor,
    memory_ptr: tl.tensor,
    strength_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    cosines_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    eps: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    strength = load_scalars(strength_ptr + span.row * TILING.heads, TILING)
    cosines_ptr += span.row * TILING.heads * slots
    for stage in tl.static_range(FIRST, STOP):
        if stage == 0:
            compare_span(cosines_ptr, keys_ptr, memory_ptr, eps, span, TILING)
        softmax_stage(stage, weights_ptr, strength, cosines_ptr, boards_ptr, span, TILING)
        tl.debug_barrier()


@triton.jit
def content_backward_kernel(
    grad_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    memory_ptr: tl.tensor,
    strength_ptr: tl.tensor,
    grad_keys_ptr: tl.tensor,
    grad_memory_ptr: tl.tensor,
    grad_strength_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    eps: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    strength = load_scalars(strength_ptr + span.row * TILING.heads, TILING)
    cosines_ptr = scratch_ptr + span.row * 3 * TILING.heads * slots
    grads_ptr = cosines_ptr + TILING.heads * slots
    for stage in tl.static_range(FIRST, STOP):
        if stage == 0:
            compare_span(cosines_ptr, keys_ptr, memory_ptr, eps, span, TILING)
        softmax_backward_stage(
            stage, grad_ptr, strength, grad_strength_ptr, cosines_ptr, boards_ptr, span, TILING
        )
        if stage == 2:
            compare_span_backward(
                grads_ptr, keys_ptr, memory_ptr, grad_keys_ptr, grad_memory_ptr, eps, span, TILING
            )
        tl.debug_barrier()


def content_weights(keys: Tensor, memory: Tensor, strength: Tensor, eps: float) -> tuple[Tensor]:
    grid = memory_grid(memory, keys.shape[1])
    inputs = contiguous(keys, memory, strength)
    weights = keys.new_empty(*strength.shape, grid.slots)
    scratch = grid.per_slot(1), grid.boards(2)
    grid.launch_stages(content_kernel, 2, *inputs, weights, *scratch, float(eps))
    return (weights,)


def content_weights_backward(
    grad: Tensor, keys: Tensor, memory: Tensor, strength: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    heads = keys.shape[1]
    grid = memory_grid(memory, heads)
    inputs = contiguous(grad, keys, memory, strength)
    grad_keys, grad_strength = grid.partial_sums(*keys.shape[1:]), grid.partial_sums(heads)
    grad_memory = memory.new_empty(memory.shape)
    outputs = grad_keys, grad_memory, grad_strength
    scratch = grid.per_slot(3), grid.boards(3)
    grid.launch_stages(content_backward_kernel, 3, *inputs, *outputs, *scratch, float(eps))
    return grid.total(grad_keys), grad_memory, grid.total(grad_strength)
