"""The stages of a softmax that `content_weights` and `sharpen` share."""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.softmax import (
    Upstream,
    oriented,
    post_mean_grad,
    post_summary,
    softmax_of,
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
    summary_ptr = board_at(boards_ptr, 2 * span.row, span, TILING)
    if STAGE == 0:
        post_summary(summary_ptr, scores_ptr, scale, span, TILING)
    else:
        softmax = softmax_of(summary_ptr, scores_ptr, scale, span, TILING)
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
    upstream = Upstream(scratch_ptr + 2 * size, (grad_ptr + span.row * size,))
    summary_ptr = board_at(boards_ptr, 3 * span.row, span, TILING)
    mean_ptr = board_at(summary_ptr, 2, span, TILING)
    if STAGE == 0:
        post_summary(summary_ptr, scratch_ptr, scale, span, TILING)
    elif STAGE == 1:
        softmax = softmax_of(summary_ptr, scratch_ptr, scale, span, TILING)
        weigh_span(upstream.weights_ptr, scratch_ptr, softmax, span, TILING)
        post_mean_grad(mean_ptr, upstream, span, TILING)
    else:
        peak = oriented(softmax_of(summary_ptr, scratch_ptr, scale, span, TILING).peak, scale)
        out_ptr = scratch_ptr + size
        grad_scale = weigh_span_backward(
            out_ptr, upstream, mean_ptr, scratch_ptr, scale, peak, span, TILING
        )
        store_scalars(own_partial(grad_scale_ptr, span, TILING.heads), grad_scale, TILING)
