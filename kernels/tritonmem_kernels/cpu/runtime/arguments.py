"""Hands tensors to compiled code as a list of integers, where they become Numba arrays.

Going through NumPy and Numba's dispatcher costs more than a small kernel does, and would compile
a kernel again for each new mix of contiguous and strided arguments.
"""

import math
import struct
from collections.abc import Iterable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from tritonmem_kernels.cpu.runtime.pool import ALIGNMENT


class Scratch:
    """Asks for a float32 array of this shape for each thread, not initialised."""

    __slots__ = ("shape",)

    def __init__(self, *shape: int) -> None:
        self.shape = shape


def flatten(values: Iterable, words: list[int], scratch_size: int = 0) -> int:
    """Append `values` to `words`. Return how many floats of scratch a thread needs."""
    for value in values:
        kind = type(value)
        if kind is int or kind is bool:
            words.append(value)
        elif kind is Scratch:
            words.append(scratch_size)
            words += value.shape
            scratch_size += -(-math.prod(value.shape) // ALIGNMENT) * ALIGNMENT
        elif isinstance(value, tuple):
            scratch_size = flatten(value, words, scratch_size)
        elif kind is float:
            words += struct.unpack("q", struct.pack("d", value))
        else:
            words.append(value.data_ptr())
            words += value.shape
            words += value.stride()
    return scratch_size


def describe(value: Any) -> tuple[types.Type, types.Type]:
    """The type that a kernel sees, and a twin of it in which scratch arrays are contiguous."""
    if isinstance(value, tuple):
        return tuple(
            types.BaseTuple.from_types([describe(x)[twin] for x in value], type(value))
            for twin in (0, 1)
        )  # type: ignore[return-value]
    if isinstance(value, Scratch):
        return tuple(types.Array(types.float32, len(value.shape), layout) for layout in "AC")  # type: ignore[return-value]
    if isinstance(value, int | float):
        seen = types.float32 if isinstance(value, float) else types.int64
    else:
        dtype = numba.from_dtype(np.dtype(str(value.dtype).removeprefix("torch.")))
        seen = types.Array(dtype, value.dim(), "A")
    return seen, seen


@intrinsic
def unflatten(typing_context: Any, words: Any, scratch: Any, seen: Any, twin: Any) -> Any:
    """Undo `flatten`, given the address of this thread's scratch and the types of `describe`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        position = 0

        def take() -> Any:
            nonlocal position
            position += 1
            return builder.load(cgutils.gep(builder, arguments[0], position - 1))

        def build_array(kind: Any, is_scratch: bool) -> Any:
            item_size = ir.IntType(64)(kind.dtype.bitwidth // 8)
            address, shape = take(), [take() for _ in range(kind.ndim)]
            if is_scratch:
                address = builder.add(arguments[1], builder.mul(address, item_size))
                strides = [item_size]
                for size in reversed(shape[1:]):
                    strides.insert(0, builder.mul(strides[0], size))
            else:
                strides = [builder.mul(take(), item_size) for _ in shape]
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(address, array.data.type)
            populate_array(array, data, shape, strides, item_size, meminfo=None)
            return array._getvalue()

        def build(kind: Any, twin_kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                members = [build(*pair) for pair in zip(kind, twin_kind, strict=True)]
                return context.make_tuple(builder, kind, members)
            if isinstance(kind, types.Array):
                return build_array(kind, twin_kind.layout == "C")
            if kind == types.float32:
                return builder.fptrunc(builder.bitcast(take(), ir.DoubleType()), ir.FloatType())
            return take()

        return build(seen.instance_type, twin.instance_type)

    return seen.instance_type(words, scratch, seen, twin), generate
