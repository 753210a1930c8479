"""`circular_shift` and `sharpen`."""

import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels.gpu.formulas.sharpen import floored_log, floored_log_backward
from tritonmem_kernels.gpu.formulas.shift import (
    convolve,
    convolve_backward,
    load_rotated,
)
from tritonmem_kernels.gpu.functions.softmax import softmax_backward_stage, softmax_stage
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    load_block,
    load_scalars,
    own_partial,
    own_span,
    store_block,
    store_matrix,
    zero_rows,
)
from tritonmem_kernels.gpu.runtime.tiling import contiguous, weights_grid


@triton.jit
def shift_kernel(
    weights_ptr: tl.tensor,
    shift_ptr: tl.tensor,
    out_ptr: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    row = span.row * TILING.heads * slots
    shift_ptr += span.row * TILING.heads * TAPS
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        out = convolve(load_rotated, weights_ptr + row, shift_ptr, TAPS, block, span, TILING)
        store_block(out_ptr + row, block, out)


@triton.jit
def shift_backward_kernel(
    grad_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    shift_ptr: tl.tensor,
    grad_weights_ptr: tl.tensor,
    grad_shift_ptr: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    row = span.row * TILING.heads * slots
    shift_ptr += span.row * TILING.heads * TAPS
    grad_shift = zero_rows(TAPS, TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        weights = load_block(weights_ptr + row, block)
        grad_weights, grad_shift = convolve_backward(
            grad_shift, grad_ptr + row, weights, shift_ptr, TAPS, block, span, TILING
        )
        store_block(grad_weights_ptr + row, block, grad_weights)
    grad_shift_ptr = own_partial(grad_shift_ptr, span, TILING.heads * TAPS)
    store_matrix(grad_shift_ptr, grad_shift, TILING.heads, TAPS)


def circular_shift(weights: Tensor, shift: Tensor) -> tuple[Tensor]:
    out = weights.new_empty(weights.shape)
    inputs = contiguous(weights, shift)
    weights_grid(weights).launch(shift_kernel, *inputs, out, TAPS=shift.shape[2])
    return (out,)


def circular_shift_backward(grad: Tensor, weights: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    grid = weights_grid(weights)
    inputs = contiguous(grad, weights, shift)
    grad_weights, grad_shift = weights.new_empty(weights.shape), grid.partial_sums(*shift.shape[1:])
    grid.launch(shift_backward_kernel, *inputs, grad_weights, grad_shift, TAPS=shift.shape[2])
    return grad_weights, grid.total(grad_shift)


@triton.jit
def store_logs(
    logs_ptr: tl.tensor, weights_ptr: tl.tensor, span: Span, TILING: tl.constexpr
) -> None:
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        store_block(logs_ptr, block, floored_log(load_block(weights_ptr, block)))


@triton.jit
def sharpen_kernel(
    weights_ptr: tl.tensor,
    gamma_ptr: tl.tensor,
    out_ptr: tl.tensor,
    logs_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    gamma = load_scalars(gamma_ptr + span.row * TILING.heads, TILING)
    row = span.row * TILING.heads * slots
    for stage in tl.static_range(FIRST, STOP):
        if stage == 0:
            store_logs(logs_ptr + row, weights_ptr + row, span, TILING)
        softmax_stage(stage, out_ptr, gamma, logs_ptr + row, boards_ptr, span, TILING)
        tl.debug_barrier()


@triton.jit
def sharpen_backward_kernel(
    grad_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    gamma_ptr: tl.tensor,
    grad_weights_ptr: tl.tensor,
    grad_gamma_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    slots: tl.tensor,
    TILING: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
) -> None:
    span = own_span(slots, TILING)
    gamma = load_scalars(gamma_ptr + span.row * TILING.heads, TILING)
    row = span.row * TILING.heads * slots
    logs_ptr = scratch_ptr + 3 * row
    for stage in tl.static_range(FIRST, STOP):
        if stage == 0:
            store_logs(logs_ptr, weights_ptr + row, span, TILING)
        softmax_backward_stage(
            stage, grad_ptr, gamma, grad_gamma_ptr, logs_ptr, boards_ptr, span, TILING
        )
        if stage == 2:
            for offset in range(0, TILING.span_slots, TILING.block_slots):
                block = block_at(offset, span, TILING)
                grad_logs = load_block(logs_ptr + TILING.heads * slots, block)
                grad_weights = floored_log_backward(grad_logs, load_block(weights_ptr + row, block))
                store_block(grad_weights_ptr + row, block, grad_weights)
        tl.debug_barrier()


def sharpen(weights: Tensor, gamma: Tensor) -> tuple[Tensor]:
    grid = weights_grid(weights)
    out = weights.new_empty(weights.shape)
    scratch = grid.per_slot(1), grid.boards(2)
    grid.launch_stages(sharpen_kernel, 2, *contiguous(weights, gamma), out, *scratch)
    return (out,)


def sharpen_backward(grad: Tensor, weights: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    grid = weights_grid(weights)
    inputs = contiguous(grad, weights, gamma)
    grad_weights, grad_gamma = weights.new_empty(weights.shape), grid.partial_sums(gamma.shape[1])
    scratch = grid.per_slot(3), grid.boards(3)
    grid.launch_stages(sharpen_backward_kernel, 3, *inputs, grad_weights, grad_gamma, *scratch)
    return grad_weights, grid.total(grad_gamma)
