"""Launching a kernel over a range of items, such as batch rows."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numba
import torch
from numba import types

from tritonmem_kernels.cpu.runtime import threads
from tritonmem_kernels.cpu.runtime.arguments import describe, flatten, unflatten
from tritonmem_kernels.cpu.runtime.jit import OPTIONS, compile_cached, device
from tritonmem_kernels.cpu.runtime.pool import allocate

# Touching fresh pages costs more than a pass over a memory, so scratch up to this size is kept.
KEPT_SCRATCH_FLOATS = 2**25

_HEADER = 4  # words: the items, the threads, the scratch's address and a thread's floats of it
_ENTRY = types.void(types.CPointer(types.int64), types.int64)
_SERIAL_CALL = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64)
_local = threading.local()

# Each kernel compiles a copy of `_entry` in which these are set.
body: Any
seen_type: Any
marked_type: Any


def _entry(words: Any, part: int) -> None:
    count, parts, scratch = words[0], words[1], words[2] + 4 * part * words[3]
    arguments = unflatten(words, _HEADER, scratch, seen_type, marked_type)  # noqa: F821
    for item in range(part * count // parts, (part + 1) * count // parts):
        body(item, *arguments)  # noqa: F821


class Kernel:
    """`Kernel(body)(count, work, *arguments)` runs `body(item, *arguments)` for each item.

    Arguments are tensors, `Scratch`, numbers, and tuples and lists of these. A tensor's dtype and
    rank must not change between calls. `work`, in the units of `threads`, decides on threads.
    """

    def __init__(self, body: Callable[..., None], variant: str = "") -> None:
        self.body, self.variant = device(body), variant
        self.compiled: Any = None

    def __call__(self, count: int, work: int, *arguments: Any) -> None:
        self.run(self.flatten(count, work, arguments))

    def flatten(self, count: int, work: int, arguments: tuple) -> list[int]:
        if self.compiled is None:
            self._compile(arguments)
        words = [count, work, 0, 0]
        words[3] = flatten(arguments, words)
        return words

    def run(self, words: list[int]) -> None:
        """Complete the header of `words`, and launch."""
        parts = words[1] = threads.count_parts(words[0], words[1])
        scratch = _scratch(parts * words[3])
        words[2] = scratch.data_ptr()
        packed = struct.pack(f"{len(words)}q", *words)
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


class PreparedLaunch:
    """A launch to repeat, with other tensors of the same layout in the place of `stand_ins`."""

    def __init__(
        self,
        kernel: Kernel,
        count: int,
        work: int,
        arguments: tuple,
        stand_ins: Sequence[torch.Tensor],
    ) -> None:
        self.kernel, self.words = kernel, kernel.flatten(count, work, arguments)
        indices = {tensor.data_ptr(): index for index, tensor in enumerate(stand_ins)}
        self.places = [
            (place, indices[word])
            for place, word in enumerate(self.words)
            if place >= _HEADER and word in indices
        ]

    def __call__(self, tensors: Sequence[torch.Tensor]) -> None:
        words = self.words.copy()
        for place, index in self.places:
            words[place] = tensors[index].data_ptr()
        self.kernel.run(words)


def _scratch(size: int) -> torch.Tensor:
    kept = getattr(_local, "scratch", None)
    if kept is not None and kept.numel() >= size:
        return kept
    scratch = allocate(size)
    if size <= KEPT_SCRATCH_FLOATS:
        _local.scratch = scratch
    return scratch
