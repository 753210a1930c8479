"""Activations of an interface's fields. Each backward turns `grad` into that of the raw field."""

from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.simd.access import load, store
from tritonmem_kernels.cpu.simd.elementary import sigmoid, softplus, tanh
from tritonmem_kernels.cpu.simd.vector import LANES


@device
def apply_tanh(active: Array, raw: Array, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(active[:stop], i, tanh(load(raw, i)))


@device
def tanh_backward(grad: Array, active: Array, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        y = load(active, i)
        store(grad[:stop], i, load(grad, i) * (1.0 - y * y))


@device
def apply_sigmoid(active: Array, raw: Array, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(active[:stop], i, sigmoid(load(raw, i)))


@device
def sigmoid_backward(grad: Array, active: Array, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        y = load(active, i)
        store(grad[:stop], i, load(grad, i) * y * (1.0 - y))


@device
def apply_softplus(active: Array, raw: Array, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(active[:stop], i, softplus(load(raw, i)))


@device
def softplus_backward(grad: Array, raw: Array, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(grad[:stop], i, load(grad, i) * sigmoid(load(raw, i)))
