"""Activations that Triton lacks outside libdevice, and slopes. Each lets a NaN through."""

import triton
import triton.language as tl


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    decay = tl.exp(-2.0 * tl.abs(x))
    magnitude = (1.0 - decay) / (1.0 + decay)
    # Near 0 that difference cancels, and a cosine would magnify the error in a tiny key.
    square = x * x
    series = -1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835)))
    return tl.where(
        square < 1 / 16, x + x * square * series, tl.where(x < 0, -magnitude, magnitude)
    )


@triton.jit
def tanh_slope(output: tl.tensor) -> tl.tensor:
    return 1.0 - output * output


@triton.jit
def sigmoid_slope(output: tl.tensor) -> tl.tensor:
    return output * (1.0 - output)


@triton.jit
def relu(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, x)


@triton.jit
def softplus(x: tl.tensor) -> tl.tensor:
    """Its slope is sigmoid(x)."""
    return relu(x) + tl.log(1.0 + tl.exp(-tl.abs(x)))
