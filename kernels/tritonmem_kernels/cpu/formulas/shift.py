"""The circular shift of one row of weights."""

from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.simd.access import load, store
from tritonmem_kernels.cpu.simd.rows import copy, inner
from tritonmem_kernels.cpu.simd.vector import LANES, splat


@device
def _wrap(wrapped: Array, row: Array) -> None:
    """Fill `wrapped [N + S − 1]` with `row` and, on either side, its other end."""
    slots = len(row)
    reach = (len(wrapped) - slots) // 2
    copy(wrapped[reach : reach + slots], row)
    for i in range(reach):
        wrapped[reach - 1 - i] = wrapped[reach - 1 - i + slots]
        wrapped[reach + slots + i] = wrapped[reach + i]


@device
def _correlate(target: Array, wrapped: Array, taps: Array) -> None:
    for start in range(0, len(target), LANES):
        result = splat(0.0)
        for tap in range(len(taps)):
            result += load(wrapped, start + tap) * taps[tap]
        store(target, start, result)


@device
def shift(shifted: Array, weights: Array, taps: Array, wrapped: Array) -> None:
    """`shifted[i] = Σ_j taps[j] · weights[i − j + S//2]`; `wrapped` is scratch."""
    _wrap(wrapped, weights)
    _correlate(shifted, wrapped, taps[::-1])


@device
def shift_backward(
    grad: Array, grad_taps: Array, weights: Array, taps: Array, wrapped: Array
) -> None:
    """Turn the result's `grad` into that of the weights, by shifting it the other way."""
    _wrap(wrapped, grad)
    for tap in range(len(taps)):
        grad_taps[tap] = inner(weights, wrapped[tap : tap + len(weights)])
    _correlate(grad, wrapped, taps)
