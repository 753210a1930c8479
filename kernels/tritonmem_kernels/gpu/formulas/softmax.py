"""softmax(scale · scores) over slots that may belong to many programs.

Each program posts its span's peak score and sum of exponentials, and a later stage combines
them. The peak is subtracted before scaling: that is exact near the peak, so a scale of 1e4 loses
nothing, whether or not the compiler fuses the multiplication.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.gpu.runtime.access import (
    Span,
    block_at,
    board_at,
    load_block,
    load_posts,
    post,
    store_block,
    sum_block,
    zero_scalars,
)

LOWEST = tl.constexpr(-1e30)  # finite, so that a scale of 0 makes no NaN of it


class Softmax(NamedTuple):
    """All that turns a score into a weight. Each is [head_block,1]."""

    scale: tl.tensor
    peak: tl.tensor
    total: tl.tensor


@triton.jit
def oriented(scores: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """Under a negative scale the lowest score is the peak."""
    return tl.where(scale < 0, -scores, scores)


@triton.jit
def post_summary(
    summary_ptr: tl.tensor,
    scores_ptr: tl.tensor,
    scale: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> None:
    """Summarise the scores that this program has just stored, on two boards."""
    tl.debug_barrier()
    total = zero_scalars(TILING)
    peak = total + LOWEST
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        scores = tl.where(block.mask, oriented(load_block(scores_ptr, block), scale), LOWEST)
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        total *= tl.exp(tl.abs(scale) * (peak - higher))
        total += sum_block(tl.exp(tl.abs(scale) * (scores - higher)), block)
        peak = higher
    post(summary_ptr, peak, TILING)
    post(board_at(summary_ptr, 1, TILING), total, TILING)


@triton.jit
def combine_summaries(summary_ptr: tl.tensor, scale: tl.tensor, TILING: tl.constexpr) -> Softmax:
    peak = load_posts(summary_ptr, LOWEST, TILING)
    total = load_posts(board_at(summary_ptr, 1, TILING), 0.0, TILING)
    if TILING.part_block > 1:
        highest = tl.max(peak, 1, keep_dims=True)
        total = tl.sum(total * tl.exp(tl.abs(scale) * (peak - highest)), 1, keep_dims=True)
        peak = highest
    return Softmax(scale, peak, total)


@triton.jit
def weigh(scores: tl.tensor, softmax: Softmax) -> tl.tensor:
    below_peak = oriented(scores, softmax.scale) - softmax.peak
    return tl.exp(tl.abs(softmax.scale) * below_peak) / softmax.total


@triton.jit
def weigh_backward(
    grad: tl.tensor, weights: tl.tensor, mean_grad: tl.tensor, scores: tl.tensor, scale: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Gradients of the scores and, before its sum over slots, of the scale.

    d(scale · scores) = weights · (grad − mean_grad), where mean_grad = Σ weights · grad.
    """
    grad_logits = weights * (grad - mean_grad)
    return grad_logits * scale, grad_logits * scores


@triton.jit
def weigh_span(
    weights_ptr: tl.tensor,
    scores_ptr: tl.tensor,
    softmax: Softmax,
    span: Span,
    TILING: tl.constexpr,
) -> None:
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        store_block(weights_ptr, block, weigh(load_block(scores_ptr, block), softmax))


@triton.jit
def post_mean_grad(
    board_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> None:
    """Post the span's share of Σ weights · grad. This program may have just stored either."""
    tl.debug_barrier()
    share = zero_scalars(TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        share += sum_block(load_block(weights_ptr, block) * load_block(grad_ptr, block), block)
    post(board_ptr, share, TILING)


@triton.jit
def combine_mean_grad(board_ptr: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    return tl.sum(load_posts(board_ptr, 0.0, TILING), 1, keep_dims=True)


@triton.jit
def weigh_span_backward(
    grad_scores_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    board_ptr: tl.tensor,
    scores_ptr: tl.tensor,
    scale: tl.tensor,
    peak: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> tl.tensor:
    """Store the scores' gradient for this program to load, and return its share of the scale's.

    Any `peak` that the parts agree on is right. The true one cancels least.
    """
    mean_grad = combine_mean_grad(board_ptr, TILING)
    grad_scale = zero_scalars(TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        scores = load_block(scores_ptr, block) - oriented(peak, scale)
        grad_scores, terms = weigh_backward(
            load_block(grad_ptr, block), load_block(weights_ptr, block), mean_grad, scores, scale
        )
        store_block(grad_scores_ptr, block, grad_scores)
        grad_scale += sum_block(terms, block)
    tl.debug_barrier()
    return grad_scale
