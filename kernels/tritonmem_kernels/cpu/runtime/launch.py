"""Launching a kernel over a range of items, such as batch rows."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from typing import Any

import numba
import torch
from numba import types

from tritonmem_kernels.cpu.runtime import threads
from tritonmem_kernels.cpu.runtime.arguments import describe, flatten, unflatten
from tritonmem_kernels.cpu.runtime.jit import OPTIONS, compile_cached, device

# Touching fresh pages costs more than a pass over a memory, so scratch up to this size is kept.
KEPT_SCRATCH_FLOATS = 2**25

_HEADER = 4  # words: the items, the threads, the scratch's address and a thread's bytes of it
_ENTRY = types.void(types.CPointer(types.int64), types.int64)
_SERIAL_CALL = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64)
_local = threading.local()

# Each kernel compiles a copy of `_entry` in which these are set.
body: Any
seen_type: Any
marked_type: Any


def _entry(words: Any, part: int) -> None:
    count, parts, scratch = words[0], words[1], words[2] + part * words[3]
    arguments = unflatten(words, _HEADER, scratch, seen_type, marked_type)  # noqa: F821
    for item in range(part * count // parts, (part + 1) * count // parts):
        body(item, *arguments)  # noqa: F821


class Kernel:
    """`Kernel(body)(count, work, *arguments)` runs `body(item, *arguments)` for each item.

    Arguments are tensors, `Scratch`, numbers, and tuples and lists of these. A tensor's dtype and
    rank must not change between calls. `work`, roughly the multiply-adds, decides on threads.
    """

    def __init__(self, body: Callable[..., None], variant: str = "") -> None:
        self.body, self.variant = device(body), variant
        self.compiled: Any = None

    def __call__(self, count: int, work: int, *arguments: Any) -> None:
        parts = threads.count_parts(count, work)
        words = [count, parts, 0, 0]
        scratch_size = flatten(arguments, words)
        scratch = _scratch(parts * scratch_size)
        words[2], words[3] = scratch.data_ptr(), 4 * scratch_size
        packed = struct.pack(f"{len(words)}q", *words)
        if self.compiled is None:
            self._compile(arguments)
        if parts == 1 or not threads.run_parts(self.compiled.address, packed, parts):
            for part in range(parts):
                self.call(packed, part)

    def _compile(self, arguments: tuple) -> None:
        marked = describe(arguments, scratch_layout="C")
        compiled = compile_cached(
            functools.partial(numba.cfunc, _ENTRY, **OPTIONS),
            _entry,
            self.body.__name__,
            f"{self.body.__module__} {self.variant} {marked}",
            body=self.body,
            seen_type=describe(arguments),
            marked_type=marked,
        )
        self.call = _SERIAL_CALL(compiled.address)
        self.compiled = compiled


def _scratch(size: int) -> torch.Tensor:
    kept = getattr(_local, "scratch", None)
    if kept is not None and kept.numel() >= size:
        return kept
    scratch = torch.empty(size, dtype=torch.float32, device="cpu")
    if size <= KEPT_SCRATCH_FLOATS:
        _local.scratch = scratch
    return scratch
