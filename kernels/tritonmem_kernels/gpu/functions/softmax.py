"""The stages of a softmax that `content_weights` and `sharpen` share."""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.softmax import (
    combine_summaries,
    post_mean_grad,
    post_summary,
    weigh_span,
    weigh_span_backward,
)
from tritonmem_kernels.gpu.runtime.access import Span, board_at, own_partial, store_scalars


@triton.jit
def softmax_stage(
    STAGE: tl.constexpr,
    weights_ptr: tl.tensor,
    scale: tl.tensor,
    scores_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> None:
    """The two stages of a softmax. `weights_ptr` and `boards_ptr` are of the whole batch."""
    summary_ptr = board_at(boards_ptr, 2 * span.row, TILING)
    if STAGE == 0:
        post_summary(summary_ptr, scores_ptr, scale, span, TILING)
    else:
        softmax = combine_summaries(summary_ptr, scale, TILING)
        weights_ptr += span.row * TILING.heads * span.slots
        weigh_span(weights_ptr, scores_ptr, softmax, span, TILING)


@triton.jit
def softmax_backward_stage(
    STAGE: tl.constexpr,
    grad_ptr: tl.tensor,
    scale: tl.tensor,
    grad_scale_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    boards_ptr: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> None:
    """The three stages back through a softmax whose weights were not kept.

    The row's scratch holds the scores, then room for their gradient and for the weights. The
    other pointers are of the whole batch.
    """
    size = TILING.heads * span.slots
    grad_ptr += span.row * size
    weights_ptr = scratch_ptr + 2 * size
    summary_ptr = board_at(boards_ptr, 3 * span.row, TILING)
    mean_ptr = board_at(summary_ptr, 2, TILING)
    if STAGE == 0:
        post_summary(summary_ptr, scratch_ptr, scale, span, TILING)
    elif STAGE == 1:
        softmax = combine_summaries(summary_ptr, scale, TILING)
        weigh_span(weights_ptr, scratch_ptr, softmax, span, TILING)
        post_mean_grad(mean_ptr, grad_ptr, weights_ptr, span, TILING)
    else:
        peak = combine_summaries(summary_ptr, scale, TILING).peak
        out_ptr = scratch_ptr + size
        grad_scale = weigh_span_backward(
            out_ptr, grad_ptr, weights_ptr, mean_ptr, scratch_ptr, scale, peak, span, TILING
        )
        store_scalars(own_partial(grad_scale_ptr, span, TILING.heads), grad_scale, TILING)
