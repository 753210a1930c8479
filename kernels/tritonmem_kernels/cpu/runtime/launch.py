"""Launching a kernel over a range of items, such as batch rows."""

import ctypes
import functools
import threading
from array import array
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
_SERIAL_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_local = threading.local()

body: Any
seen_type: Any
twin_type: Any


def _entry(words: Any, part: int) -> None:
    count, parts = words[-_HEADER], words[1 - _HEADER]
    scratch = words[2 - _HEADER] + part * words[3 - _HEADER]
    arguments = unflatten(words, scratch, seen_type, twin_type)  # noqa: F821
    for item in range(part * count // parts, (part + 1) * count // parts):
        body(item, *arguments)  # noqa: F821


class Kernel:
    """`Kernel(body)(count, work, *arguments)` runs `body(item, *arguments)` for each item.

    Arguments are tensors, `Scratch`, numbers and tuples of these. A tensor's dtype and rank must
    not change between calls. `work` is roughly the multiply-adds in all; it decides on threads.
    """

    def __init__(self, body: Callable[..., None], variant: str = "") -> None:
        self.body, self.variant = device(body), variant
        self.entries: dict[int, tuple[Any, Any]] = {}

    def __call__(self, count: int, work: int, *arguments: Any) -> None:
        parts = threads.count_parts(count, work)
        words = [count, parts, 0, 0]
        scratch_size = flatten(arguments, words)
        scratch = _scratch(parts * scratch_size)
        words[2:_HEADER] = scratch.data_ptr(), 4 * scratch_size
        # Only the number of layers varies, and it changes the number of words.
        compiled, call = self.entries.get(len(words)) or self._compile(len(words), arguments)
        packed = array("q", words)
        address = packed.buffer_info()[0] + _HEADER * packed.itemsize
        if parts == 1 or not threads.run_parts(compiled.address, address, parts):
            for part in range(parts):
                call(address, part)

    def _compile(self, key: int, arguments: tuple) -> tuple[Any, Any]:
        seen, twin = describe(arguments)
        compiled = compile_cached(
            functools.partial(numba.cfunc, _ENTRY, **OPTIONS),
            _entry,
            self.body.__name__,
            f"{self.body.__module__} {self.variant} {twin}",
            body=self.body,
            seen_type=seen,
            twin_type=twin,
        )
        return self.entries.setdefault(key, (compiled, _SERIAL_CALL(compiled.address)))


def _scratch(size: int) -> torch.Tensor:
    kept = getattr(_local, "scratch", None)
    if kept is not None and kept.numel() >= size:
        return kept
    scratch = torch.empty(size, dtype=torch.float32, device="cpu")
    if size <= KEPT_SCRATCH_FLOATS:
        _local.scratch = scratch
    return scratch
