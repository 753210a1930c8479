"""Sharpening one row of weights."""

from tritonmem_kernels.contract import SHARPEN_FLOOR
from tritonmem_kernels.cpu.formulas.softmax import peak, softmax, softmax_backward
from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.simd.access import load, store
from tritonmem_kernels.cpu.simd.elementary import at_least, log
from tritonmem_kernels.cpu.simd.vector import LANES, where

_SMALLEST_NORMAL = 2.0**-126


@device
def take_logarithms(logs: Array, weights: Array) -> None:
    """Relative to the largest weight: the softmax is the same, and γ magnifies less rounding."""
    inverse_peak = 1 / (max(peak(weights), 0.0) + SHARPEN_FLOOR)
    for start in range(0, len(weights), LANES):
        floored = at_least(load(weights, start), 0.0) + SHARPEN_FLOOR
        store(logs, start, log(at_least(floored * inverse_peak, _SMALLEST_NORMAL)))


@device
def sharpen(sharpened: Array, logs: Array, weights: Array, gamma: float) -> None:
    """Also fills `logs`, which may be `sharpened`."""
    take_logarithms(logs, weights)
    softmax(sharpened, logs, gamma)


@device
def sharpen_backward(
    grad: Array, sharpened: Array, weights: Array, gamma: float, logs: Array
) -> float:
    """Turn the result's `grad` into that of the weights, and return that of `gamma`."""
    grad_gamma = softmax_backward(grad, sharpened, logs, gamma)
    for start in range(0, len(grad), LANES):
        weight = load(weights, start)
        store(grad, start, where(weight < 0.0, 0.0, load(grad, start) / (weight + SHARPEN_FLOOR)))
    return grad_gamma
