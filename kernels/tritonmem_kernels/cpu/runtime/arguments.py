"""Hands tensors to compiled code as a list of integers, where they become Numba arrays.

Going through NumPy and Numba's dispatcher costs more than a small kernel does, and would compile
a kernel again for each new mix of contiguous and strided arguments.

The integers hold no tensor's address, only its place in a table of addresses that each launch
brings. So they can be kept, and shared among threads.
"""

import functools
import math
import operator
import struct
from collections import namedtuple
from collections.abc import Callable, Iterable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array
from torch import Tensor

from tritonmem_kernels.cpu.runtime.pool import aligned, dense_strides

THREAD_SCRATCH = 0  # in the table: the first thread's, which the others' follow

_WORD = ir.IntType(64)
_LIST = ir.LiteralStructType([_WORD.as_pointer()] * 2)  # its words, and the table

Locate = Callable[[Tensor], tuple[int, int]]  # the place in the table, and bytes from that address


class Scratch:
    """Each use asks for a float32 array of this shape for each thread, not initialised."""

    __slots__ = ("shape",)

    def __init__(self, *shape: int) -> None:
        self.shape = shape


def flatten(values: Iterable, words: list[int], locate: Locate, scratch_size: int = 0) -> int:
    """Append `values` to `words`. Return how many floats of scratch a thread needs."""
    for value in values:
        if isinstance(value, int):
            words.append(value)
        elif isinstance(value, tuple | dict):
            members = value.values() if isinstance(value, dict) else value
            scratch_size = flatten(members, words, locate, scratch_size)
        elif isinstance(value, Scratch):
            words += THREAD_SCRATCH, 4 * scratch_size, *value.shape, *dense_strides(value.shape)
            scratch_size += aligned(math.prod(value.shape))
        elif isinstance(value, list):
            words.append(len(value))
            flatten(value, words, locate)
        elif isinstance(value, float):
            words += struct.unpack("q", struct.pack("d", value))
        else:
            words += *locate(value), *value.shape, *value.stride()
    return scratch_size


class _ListType(types.Type):
    """A list of like items without scratch. Its length is not part of the type."""

    def __init__(self, item: types.Type, item_words: int) -> None:
        super().__init__(f"tritonmem_list({item})")
        self.item, self.item_words = item, item_words


@register_model(_ListType)
class _ListModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _ListType) -> None:
        super().__init__(manager, kind, _LIST)


def describe(value: Any) -> types.Type:
    """The type that a kernel sees. A dictionary becomes a named tuple."""
    if isinstance(value, dict):
        value = _named_tuple(*value)(*value.values())
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([*map(describe, value)], type(value))
    if isinstance(value, list):
        words: list[int] = []
        flatten(value[:1], words, lambda _: (0, 0))
        return _ListType(describe(value[0]), len(words))
    if isinstance(value, Scratch):
        return types.Array(types.float32, len(value.shape), "A")
    if isinstance(value, int | float):
        return types.float32 if isinstance(value, float) else types.int64
    dtype = numba.from_dtype(np.dtype(str(value.dtype).removeprefix("torch.")))
    return types.Array(dtype, value.dim(), "A")


@functools.cache
def _named_tuple(*names: str) -> Any:
    return namedtuple("_".join(("of", *names)), names)


class _Reader:
    """Generates the code that undoes `flatten`."""

    def __init__(self, context: Any, builder: Any, words: Any, table: Any, skipped: Any) -> None:
        self.context, self.builder, self.words, self.table = context, builder, words, table
        self.skipped = skipped  # bytes of scratch that belong to earlier threads

    def read(self, kind: Any) -> Any:
        builder = self.builder
        if isinstance(kind, types.BaseTuple):
            return self.context.make_tuple(builder, kind, [*map(self.read, kind)])
        if isinstance(kind, _ListType):
            start, size = self.words, builder.mul(self._take(), _WORD(kind.item_words))
            self.words = builder.gep(self.words, [size])
            return cgutils.pack_struct(builder, [start, self.table])
        if isinstance(kind, types.Array):
            return self._read_array(kind)
        if kind == types.float32:
            return builder.fptrunc(builder.bitcast(self._take(), ir.DoubleType()), ir.FloatType())
        return self._take()

    def _take(self) -> Any:
        word, self.words = self.builder.load(self.words), cgutils.gep(self.builder, self.words, 1)
        return word

    def _read_array(self, kind: Any) -> Any:
        builder, item_size, place = self.builder, _WORD(kind.dtype.bitwidth // 8), self._take()
        address = builder.add(builder.load(builder.gep(self.table, [place])), self._take())
        is_scratch = builder.icmp_signed("==", place, _WORD(THREAD_SCRATCH))
        address = builder.add(address, builder.select(is_scratch, self.skipped, _WORD(0)))
        shape = [self._take() for _ in range(kind.ndim)]
        strides = [builder.mul(self._take(), item_size) for _ in shape]
        array = self.context.make_array(kind)(self.context, builder)
        data = builder.inttoptr(address, array.data.type)
        populate_array(array, data, shape, strides, item_size, meminfo=None)
        return array._getvalue()


@intrinsic
def unflatten(
    typing_context: Any, words: Any, first: Any, table: Any, skipped: Any, kind: Any
) -> Any:
    """The values that start at word `first`, for a thread whose scratch is `skipped` bytes in."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.gep(arguments[0], [arguments[1]])
        return _Reader(context, builder, start, *arguments[2:4]).read(kind.instance_type)

    return kind.instance_type(words, types.int64, table, types.int64, kind), generate


@type_callable(len)
def _type_length(context: Any) -> Any:
    return lambda items: types.int64 if isinstance(items, _ListType) else None


@lower_builtin(len, _ListType)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(builder.extract_value(arguments[0], 0))


@type_callable(operator.getitem)
def _type_item(context: Any) -> Any:
    return lambda items, index: items.item if isinstance(items, _ListType) else None


@lower_builtin(operator.getitem, _ListType, types.Integer)
def _item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, (words, table) = signature.args[0], cgutils.unpack_tuple(builder, arguments[0], 2)
    offset = builder.add(builder.mul(arguments[1], _WORD(kind.item_words)), _WORD(1))
    return _Reader(context, builder, builder.gep(words, [offset]), table, _WORD(0)).read(kind.item)
