"""exp, log and the activations, on vectors. libm's would run one number at a time.

A NaN passes through each: every clamp is a comparison, which is false for a NaN.
"""

import math

from tritonmem_kernels.cpu.runtime.jit import Vector, inlined
from tritonmem_kernels.cpu.simd.vector import (
    mantissa_near_one,
    nearest_exponent,
    power_of_two,
    rounded,
    where,
)

# Below e⁻⁶⁰ a weight counts as zero: products of smaller ones would be slow denormals.
EXP_LIMIT = 60.0

_LOG_2 = math.log(2)
_LOG_2_HIGH = 355 / 512  # few bits, so its multiples are exact
_LOG_2_LOW = _LOG_2 - _LOG_2_HIGH


@inlined
def at_least(x: Vector, bound: Vector) -> Vector:
    return where(x < bound, bound, x)


@inlined
def at_most(x: Vector, bound: Vector) -> Vector:
    return where(x > bound, bound, x)


@inlined
def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """`scale` and `rest` with eˣ = scale · (1 + rest), from Taylor's series."""
    exponent = rounded(x * (1 / _LOG_2))
    r = x - exponent * _LOG_2_HIGH - exponent * _LOG_2_LOW
    square = r * r  # pairing the terms shortens the chain of dependent instructions
    high = (1 / 24 + r * (1 / 120)) + square * (1 / 720 + r * (1 / 5040))
    return power_of_two(exponent), (r + square * (1 / 2 + r * (1 / 6))) + square * square * high


@inlined
def exp(x: Vector) -> Vector:
    """For x up to `EXP_LIMIT`."""
    scale, rest = _exp_parts(x)
    return where(x < -EXP_LIMIT, 0.0, scale + scale * rest)


@inlined
def log(x: Vector) -> Vector:
    """For positive normal x, by the series of 2 · artanh((m − 1) / (m + 1)) with m near 1."""
    exponent, mantissa = nearest_exponent(x), mantissa_near_one(x) + (x - x)  # keeps a NaN
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    series = (2 / 3 + square * (2 / 5)) + square * square * (2 / 7 + square * (2 / 9))
    return exponent * _LOG_2 + (s * 2.0 + s * square * series)


@inlined
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(at_most(0.0 - x, EXP_LIMIT)))


@inlined
def tanh(x: Vector) -> Vector:
    """From e²ˣ − 1, which keeps a tiny key's direction exact."""
    scale, rest = _exp_parts(2.0 * at_most(at_least(x, -10.0), 10.0))
    above_one = scale * rest + (scale - 1.0)
    return above_one / (above_one + 2.0)


@inlined
def softplus(x: Vector) -> Vector:
    return at_least(x, 0.0) + log(1.0 + exp(at_most(x, 0.0 - x)))
