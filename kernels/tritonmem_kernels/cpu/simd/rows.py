"""Small operations on one-dimensional arrays."""

from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.simd.access import load, store
from tritonmem_kernels.cpu.simd.sums import SPAN
from tritonmem_kernels.cpu.simd.vector import LANES, splat, total


@device
def fill(target: Array, value: float) -> None:
    for start in range(0, len(target), LANES):
        store(target, start, splat(value))


@device
def copy(target: Array, source: Array) -> None:
    """`source` may have any stride. What it lacks of `target`'s length is zero."""
    if source.strides[0] == source.itemsize:
        for start in range(0, len(target), LANES):
            store(target, start, load(source, start))
        return
    count = min(len(target), len(source))
    if source.strides[0] == 0 and count:
        fill(target[:count], source[0])
    else:
        for i in range(count):
            target[i] = source[i]
    fill(target[count:], 0.0)


@device
def copy_rows(target: Array, source: Array) -> None:
    for row in range(len(target)):
        copy(target[row], source[row])


@device
def add(target: Array, source: Array) -> None:
    """`source` may have any stride."""
    if source.strides[0] == source.itemsize:
        for start in range(0, len(target), LANES):
            store(target, start, load(target, start) + load(source, start))
    elif source.strides[0] == 0 and len(source):
        for start in range(0, len(target), LANES):
            store(target, start, load(target, start) + source[0])
    else:
        for i in range(len(target)):
            target[i] += source[i]


@device
def add_rows(target: Array, source: Array) -> None:
    for row in range(len(target)):
        add(target[row], source[row])


@device
def fill_rows(target: Array, value: float) -> None:
    for row in range(len(target)):
        fill(target[row], value)


@device
def scale(target: Array, source: Array, factor: float) -> None:
    for start in range(0, len(target), LANES):
        store(target, start, load(source, start) * factor)


@device
def inner(left: Array, right: Array) -> float:
    result = 0.0
    for first in range(0, len(left), SPAN):
        products = splat(0.0)
        for start in range(first, min(first + SPAN, len(left)), LANES):
            products += load(left, start) * load(right, start)
        result += total(products)
    return result
