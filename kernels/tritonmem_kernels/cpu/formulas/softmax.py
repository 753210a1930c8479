"""The softmax of one row."""

import math

from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.simd.access import load, load_or, store
from tritonmem_kernels.cpu.simd.elementary import at_least, exp
from tritonmem_kernels.cpu.simd.rows import inner, scale
from tritonmem_kernels.cpu.simd.sums import SPAN
from tritonmem_kernels.cpu.simd.vector import LANES, largest, splat, total


@device
def peak(row: Array) -> float:
    peaks = splat(-math.inf)
    for start in range(0, len(row), LANES):
        peaks = at_least(peaks, load_or(row, start, -math.inf))
    return largest(peaks)


@device
def softmax(weights: Array, scores: Array, factor: float) -> None:
    """`weights = softmax(factor · scores)`."""
    scale(weights, scores, factor)
    top, norm = peak(weights), 0.0
    for first in range(0, len(weights), SPAN):
        sums = splat(0.0)
        for start in range(first, min(first + SPAN, len(weights)), LANES):
            powers = exp(load_or(weights, start, -math.inf) - top)
            store(weights, start, powers)
            sums += powers
        norm += total(sums)
    scale(weights, weights, 1 / norm)


@device
def softmax_backward(grad: Array, weights: Array, scores: Array, factor: float) -> float:
    """Turn the weights' `grad` into that of the scores, and return that of `factor`.

    With p the weights, the product `factor · scores` gets p · (grad − Σ p · grad).
    """
    mean, grad_factor = inner(weights, grad), splat(0.0)
    for start in range(0, len(grad), LANES):
        grad_product = load(weights, start) * (load(grad, start) - mean)
        grad_factor += grad_product * load(scores, start)
        store(grad, start, grad_product * factor)
    return total(grad_factor)
