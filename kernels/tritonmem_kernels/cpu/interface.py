"""From a row of the raw interface to its controls and back, by the memory's table of fields."""

from typing import Any

from tritonmem_kernels.cpu.formulas.softmax import softmax, softmax_backward
from tritonmem_kernels.cpu.runtime.jit import Array, device, viewing
from tritonmem_kernels.cpu.simd.access import load, matrix, store
from tritonmem_kernels.cpu.simd.elementary import sigmoid, softplus, tanh
from tritonmem_kernels.cpu.simd.vector import LANES
from tritonmem_kernels.description import SIGMOID, SOFTMAX, TANH, Place


@viewing
def vectors(row: Array, field: Place) -> Array:
    """`[heads,size]`"""
    return matrix(row, field.start, field.heads, field.size)


@viewing
def numbers(row: Array, field: Place) -> Array:
    """`[heads]`, of a field with one number a head."""
    return row[field.start : field.stop]


@device
def activate(fields: Any, controls: Array, raw: Array) -> None:
    for field in fields:
        out, x = numbers(controls, field), numbers(raw, field)
        if field.activation == SOFTMAX:
            for i in range(0, len(x), field.size):
                softmax(out[i : i + field.size], x[i : i + field.size], 1.0)
            continue
        for i in range(0, len(x), LANES):
            if field.activation == TANH:
                store(out, i, tanh(load(x, i)))
            elif field.activation == SIGMOID:
                store(out, i, sigmoid(load(x, i)))
            else:
                store(out, i, softplus(load(x, i)))


@device
def activate_backward(fields: Any, grads: Array, controls: Array, raw: Array) -> None:
    """Turn the controls' gradient into that of the raw interface."""
    for field in fields:
        grad, out, x = numbers(grads, field), numbers(controls, field), numbers(raw, field)
        if field.activation == SOFTMAX:
            for i in range(0, len(x), field.size):
                head = slice(i, i + field.size)
                softmax_backward(grad[head], out[head], x[head], 1.0)
            continue
        for i in range(0, len(x), LANES):
            y = load(out, i)
            if field.activation == TANH:
                store(grad, i, load(grad, i) * (1.0 - y * y))
            elif field.activation == SIGMOID:
                store(grad, i, load(grad, i) * y * (1.0 - y))
            else:
                store(grad, i, load(grad, i) * sigmoid(load(x, i)))
