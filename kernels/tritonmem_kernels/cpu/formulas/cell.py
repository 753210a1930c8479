"""The controllers' cells, from pre-activations. The backward pass recomputes the activations."""

from tritonmem_kernels.contract import GRU, LSTM, RELU
from tritonmem_kernels.cpu.runtime.jit import Array, Vector, device, inlined
from tritonmem_kernels.cpu.simd.access import load, matrix, store
from tritonmem_kernels.cpu.simd.elementary import at_least, sigmoid, tanh
from tritonmem_kernels.cpu.simd.vector import LANES, where


@inlined
def _lstm(gates: Array, old_c: Vector, unit: int) -> tuple[Vector, ...]:
    i, f = sigmoid(load(gates[0], unit)), sigmoid(load(gates[1], unit))
    g, o = tanh(load(gates[2], unit)), sigmoid(load(gates[3], unit))
    c = f * old_c + i * g
    return i, f, g, o, c, tanh(c)


@inlined
def _gru(gates: Array, unit: int) -> tuple[Vector, ...]:
    r, z = sigmoid(load(gates[0], unit)), sigmoid(load(gates[1], unit))
    return r, z, tanh(load(gates[2], unit) + r * load(gates[3], unit))


@device
def cell(kind: int, gates: Array, old: Array, new: Array, output: Array) -> None:
    size = output.shape[1]
    for b in range(len(output)):
        blocks = matrix(gates[b], 0, gates.shape[1] // size, size)
        for unit in range(0, size, LANES):
            if kind == LSTM:
                _, _, _, o, c, squashed = _lstm(blocks, load(old[b], size + unit), unit)
                store(new[b], size + unit, c)
                h = o * squashed
            elif kind == GRU:
                _, z, n = _gru(blocks, unit)
                h = n + z * (load(old[b], unit) - n)
            elif kind == RELU:
                h = at_least(load(gates[b], unit), 0.0)
            else:
                h = tanh(load(gates[b], unit))
            store(new[b, :size], unit, h)
            store(output[b], unit, h)


@device
def cell_backward(
    kind: int,
    gates: Array,
    old: Array,
    grad_new: Array,
    grad_output: Array,
    grad_gates: Array,
    grad_old: Array,
) -> None:
    size = grad_output.shape[1]
    for b in range(len(grad_output)):
        blocks = matrix(gates[b], 0, gates.shape[1] // size, size)
        grads = matrix(grad_gates[b], 0, len(blocks), size)
        for unit in range(0, size, LANES):
            grad_h = load(grad_new[b], unit) + load(grad_output[b], unit)
            if kind == LSTM:
                old_c = load(old[b], size + unit)
                i, f, g, o, _, squashed = _lstm(blocks, old_c, unit)
                grad_c = load(grad_new[b], size + unit) + grad_h * o * (1.0 - squashed * squashed)
                store(grads[0], unit, grad_c * g * i * (1.0 - i))
                store(grads[1], unit, grad_c * old_c * f * (1.0 - f))
                store(grads[2], unit, grad_c * i * (1.0 - g * g))
                store(grads[3], unit, grad_h * squashed * o * (1.0 - o))
                store(grad_old[b], size + unit, load(grad_old[b], size + unit) + grad_c * f)
            elif kind == GRU:
                r, z, n = _gru(blocks, unit)
                grad_n = grad_h * (1.0 - z) * (1.0 - n * n)
                store(grads[0], unit, grad_n * load(blocks[3], unit) * r * (1.0 - r))
                store(grads[1], unit, grad_h * (load(old[b], unit) - n) * z * (1.0 - z))
                store(grads[2], unit, grad_n)
                store(grads[3], unit, grad_n * r)
                store(grad_old[b], unit, load(grad_old[b], unit) + grad_h * z)
            elif kind == RELU:
                store(grads[0], unit, where(load(gates[b], unit) > 0.0, grad_h, 0.0))
            else:
                h = tanh(load(gates[b], unit))
                store(grads[0], unit, grad_h * (1.0 - h * h))
