"""Hands tensors to compiled code as a list of integers, where they become Numba arrays.

Going through NumPy and Numba's dispatcher costs more than a small kernel does, and would compile
a kernel again for each new mix of contiguous and strided arguments.
"""

import math
import operator
import struct
from collections.abc import Iterable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array
from torch import Tensor

from tritonmem_kernels.cpu.runtime.pool import ALIGNMENT

_WORD = ir.IntType(64)


class Scratch:
    """Each use asks for a float32 array of this shape for each thread, not initialised."""

    __slots__ = ("shape",)

    def __init__(self, *shape: int) -> None:
        self.shape = shape


def flatten(values: Iterable, words: list[int], scratch_size: int = 0) -> int:
    """Append `values` to `words`. Return how many floats of scratch a thread needs."""
    for value in values:
        kind = type(value)
        if kind is Tensor:
            words.append(value.data_ptr())
            words += value.shape
            words += value.stride()
        elif kind is int or kind is bool:
            words.append(value)
        elif kind is Scratch:
            words += scratch_size, *value.shape
            scratch_size += -(-math.prod(value.shape) // ALIGNMENT) * ALIGNMENT
        elif isinstance(value, tuple):
            scratch_size = flatten(value, words, scratch_size)
        elif kind is list:
            words.append(len(value))
            flatten(value, words)
        elif kind is float:
            words += struct.unpack("q", struct.pack("d", value))
        else:  # a Parameter: `isinstance` would slow down every other case
            words += value.data_ptr(), *value.shape, *value.stride()
    return scratch_size


class _ListType(types.Type):
    """A list of like items without scratch. Its length is not part of the type."""

    def __init__(self, item: types.Type, item_words: int) -> None:
        super().__init__(f"tritonmem_list({item})")
        self.item, self.item_words = item, item_words


@register_model(_ListType)
class _ListModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _ListType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


def describe(value: Any, scratch_layout: str = "A") -> types.Type:
    """The type that a kernel sees. With another `scratch_layout`, its scratch arrays stand out."""
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([describe(x, scratch_layout) for x in value], type(value))
    if isinstance(value, list):
        words: list[int] = []
        flatten(value[:1], words)
        return _ListType(describe(value[0]), len(words))
    if isinstance(value, Scratch):
        return types.Array(types.float32, len(value.shape), scratch_layout)
    if isinstance(value, int | float):
        return types.float32 if isinstance(value, float) else types.int64
    dtype = numba.from_dtype(np.dtype(str(value.dtype).removeprefix("torch.")))
    return types.Array(dtype, value.dim(), "A")


class _Reader:
    """Generates the code that undoes `flatten`."""

    def __init__(self, context: Any, builder: Any, words: Any, scratch: Any = None) -> None:
        self.context, self.builder, self.words, self.scratch = context, builder, words, scratch

    def read(self, kind: Any, marked: Any) -> Any:
        builder = self.builder
        if isinstance(kind, types.BaseTuple):
            members = [self.read(*pair) for pair in zip(kind, marked, strict=True)]
            return self.context.make_tuple(builder, kind, members)
        if isinstance(kind, _ListType):
            start, size = self.words, builder.mul(self._take(), _WORD(kind.item_words))
            self.words = builder.gep(self.words, [size])
            return start
        if isinstance(kind, types.Array):
            return self._read_array(kind, is_scratch=marked != kind)
        if kind == types.float32:
            return builder.fptrunc(builder.bitcast(self._take(), ir.DoubleType()), ir.FloatType())
        return self._take()

    def _take(self) -> Any:
        word, self.words = self.builder.load(self.words), cgutils.gep(self.builder, self.words, 1)
        return word

    def _read_array(self, kind: Any, is_scratch: bool) -> Any:
        builder, item_size = self.builder, _WORD(kind.dtype.bitwidth // 8)
        address, shape = self._take(), [self._take() for _ in range(kind.ndim)]
        if is_scratch:
            address, strides = (
                builder.add(self.scratch, builder.mul(address, item_size)),
                [item_size],
            )
            for size in reversed(shape[1:]):
                strides.insert(0, builder.mul(strides[0], size))
        else:
            strides = [builder.mul(self._take(), item_size) for _ in shape]
        array = self.context.make_array(kind)(self.context, builder)
        data = builder.inttoptr(address, array.data.type)
        populate_array(array, data, shape, strides, item_size, meminfo=None)
        return array._getvalue()


@intrinsic
def unflatten(
    typing_context: Any, words: Any, skip: Any, scratch: Any, seen: Any, marked: Any
) -> Any:
    """The values after the first `skip` words, given the address of this thread's scratch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        reader = _Reader(context, builder, builder.gep(arguments[0], [arguments[1]]), arguments[2])
        return reader.read(seen.instance_type, marked.instance_type)

    return seen.instance_type(words, types.int64, scratch, seen, marked), generate


@type_callable(len)
def _type_length(context: Any) -> Any:
    return lambda items: types.int64 if isinstance(items, _ListType) else None


@lower_builtin(len, _ListType)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(arguments[0])


@type_callable(operator.getitem)
def _type_item(context: Any) -> Any:
    return lambda items, index: items.item if isinstance(items, _ListType) else None


@lower_builtin(operator.getitem, _ListType, types.Integer)
def _item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, (words, index) = signature.args[0], arguments
    offset = builder.add(builder.mul(index, _WORD(kind.item_words)), _WORD(1))
    return _Reader(context, builder, builder.gep(words, [offset])).read(kind.item, kind.item)
