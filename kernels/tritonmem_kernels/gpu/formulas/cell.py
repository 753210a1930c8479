"""The LSTM and GRU cells. Each takes its four gates before their activations."""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.activations import sigmoid_slope, tanh, tanh_slope


@triton.jit
def lstm(gates: tl.tuple, old_c: tl.tensor) -> tl.tuple:
    i, f, g, o = tl.sigmoid(gates[0]), tl.sigmoid(gates[1]), tanh(gates[2]), tl.sigmoid(gates[3])
    return i, f, g, o, f * old_c + i * g


@triton.jit
def lstm_backward(
    grad_h: tl.tensor, grad_c: tl.tensor, gates: tl.tuple, old_c: tl.tensor
) -> tuple[tl.tuple, tl.tensor]:
    i, f, g, o, c = lstm(gates, old_c)
    squashed = tanh(c)
    grad_c += grad_h * o * tanh_slope(squashed)
    grad_gates = (
        grad_c * g * sigmoid_slope(i),
        grad_c * old_c * sigmoid_slope(f),
        grad_c * i * tanh_slope(g),
        grad_h * squashed * sigmoid_slope(o),
    )
    return grad_gates, grad_c * f


@triton.jit
def gru(gates: tl.tuple) -> tl.tuple:
    r, z = tl.sigmoid(gates[0]), tl.sigmoid(gates[1])
    return r, z, tanh(gates[2] + r * gates[3])


@triton.jit
def gru_backward(
    grad_h: tl.tensor, gates: tl.tuple, old_h: tl.tensor
) -> tuple[tl.tuple, tl.tensor]:
    r, z, n = gru(gates)
    grad_n = grad_h * (1.0 - z) * tanh_slope(n)
    grad_r = grad_n * gates[3] * sigmoid_slope(r)
    return (grad_r, grad_h * (old_h - n) * sigmoid_slope(z), grad_n, grad_n * r), grad_h * z
