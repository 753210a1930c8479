"""weights = softmax(scale · scores), over slots that may belong to many programs.

With p the peak score, weights = exp(scale · (scores − p)) / total. In one stage each program posts
its span's own p and total. In a later one, every program combines those into the row's. A program
that has the whole row posts nothing, and finds p and the total in that later stage.

p is subtracted before the scale is applied. Nearby floats subtract exactly, so the scores that
matter keep their digits even at a scale of 1e4, whether or not the compiler fuses the product.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.sums import sum_along, sum_block
from tritonmem_kernels.gpu.runtime.access import (
    Block,
    Span,
    block_at,
    board_at,
    load_block,
    load_posts,
    load_sum,
    post,
    store_block,
    zero_scalars,
)

LOWEST = tl.constexpr(-1e30)  # stands for −inf, which times a scale of 0 would be NaN


class Softmax(NamedTuple):
    """All that turns a score into a weight. Each is [head_block,1]."""

    scale: tl.tensor
    peak: tl.tensor
    total: tl.tensor


class Upstream(NamedTuple):
    """What the way back starts from: a softmax's weights, and arrays that sum to their gradient."""

    weights_ptr: tl.tensor
    grad_ptrs: tl.tuple


@triton.jit
def oriented(scores: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """Move the scale's sign into the scores, so that the highest always gets the most weight."""
    return scores * tl.where(scale < 0, -1.0, 1.0)


@triton.jit
def summarise(scores_ptr: tl.tensor, scale: tl.tensor, span: Span, TILING: tl.constexpr) -> Softmax:
    """The softmax over this program's span alone."""
    total = zero_scalars(TILING)
    peak = total + LOWEST
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        scores = tl.where(block.mask, oriented(load_block(scores_ptr, block), scale), LOWEST)
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        total *= tl.exp(tl.abs(scale) * (peak - higher))
        total += sum_block(tl.exp(tl.abs(scale) * (scores - higher)), block)
        peak = higher
    return Softmax(scale, peak, total)


@triton.jit
def post_summary(
    summary_ptr: tl.tensor,
    scores_ptr: tl.tensor,
    scale: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> None:
    """Post the peak and the total, on a board each, of scores that this program has just stored."""
    if TILING.part_block > 1:
        tl.debug_barrier()
        own = summarise(scores_ptr, scale, span, TILING)
        post(summary_ptr, own.peak, span, TILING)
        post(board_at(summary_ptr, 1, span, TILING), own.total, span, TILING)


@triton.jit
def softmax_of(
    summary_ptr: tl.tensor,
    scores_ptr: tl.tensor,
    scale: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> Softmax:
    """The whole row's softmax, in a stage after `post_summary`."""
    if TILING.part_block == 1:
        softmax = summarise(scores_ptr, scale, span, TILING)
    else:
        peaks = load_posts(summary_ptr, LOWEST, span, TILING)
        totals = load_posts(board_at(summary_ptr, 1, span, TILING), 0.0, span, TILING)
        peak = tl.max(peaks, 1, keep_dims=True)
        softmax = Softmax(
            scale, peak, sum_along(totals * tl.exp(tl.abs(scale) * (peaks - peak)), 1)
        )
    return softmax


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
def load_upstream(upstream: Upstream, block: Block) -> tuple[tl.tensor, tl.tensor]:
    """The gradient and the weights."""
    return load_sum(upstream.grad_ptrs, block), load_block(upstream.weights_ptr, block)


@triton.jit
def share_of_mean_grad(upstream: Upstream, span: Span, TILING: tl.constexpr) -> tl.tensor:
    share = zero_scalars(TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        grad, weights = load_upstream(upstream, block)
        share += sum_block(weights * grad, block)
    return share


@triton.jit
def post_mean_grad(
    board_ptr: tl.tensor, upstream: Upstream, span: Span, TILING: tl.constexpr
) -> None:
    """Post the span's share of Σ weights · grad. The barrier waits for this program's stores."""
    if TILING.part_block > 1:
        tl.debug_barrier()
        post(board_ptr, share_of_mean_grad(upstream, span, TILING), span, TILING)


@triton.jit
def mean_grad_of(
    board_ptr: tl.tensor, upstream: Upstream, span: Span, TILING: tl.constexpr
) -> tl.tensor:
    """The whole row's Σ weights · grad, in a stage after `post_mean_grad`."""
    if TILING.part_block == 1:
        mean_grad = share_of_mean_grad(upstream, span, TILING)
    else:
        mean_grad = sum_along(load_posts(board_ptr, 0.0, span, TILING), 1)
    return mean_grad


@triton.jit
def weigh_span_backward(
    grad_scores_ptr: tl.tensor,
    upstream: Upstream,
    board_ptr: tl.tensor,
    scores_ptr: tl.tensor,
    scale: tl.tensor,
    origin: tl.tensor,
    span: Span,
    TILING: tl.constexpr,
) -> tl.tensor:
    """Store the scores' gradient for this program to load, and return its share of the scale's.

    The scale's gradient is Σ grad_logits · (scores − origin). As Σ grad_logits = 0, any `origin`
    that the parts agree on is right. One near the peak keeps the terms small, so that few digits
    are lost when they cancel.
    """
    mean_grad = mean_grad_of(board_ptr, upstream, span, TILING)
    grad_scale = zero_scalars(TILING)
    for offset in range(0, TILING.span_slots, TILING.block_slots):
        block = block_at(offset, span, TILING)
        grad, weights = load_upstream(upstream, block)
        scores = load_block(scores_ptr, block) - origin
        grad_scores, terms = weigh_backward(grad, weights, mean_grad, scores, scale)
        store_block(grad_scores_ptr, block, grad_scores)
        grad_scale += sum_block(terms, block)
    tl.debug_barrier()
    return grad_scale
