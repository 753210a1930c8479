"""Content addressing: the softmax over slots of strength · cosine."""

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.gpu.access import load_scalars, own_span
from tritonmem_kernels.gpu.cosine import compare_span, compare_span_backward
from tritonmem_kernels.gpu.softmax import softmax_backward_stage, softmax_stage
from tritonmem_kernels.gpu.tiling import contiguous, memory_grid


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
