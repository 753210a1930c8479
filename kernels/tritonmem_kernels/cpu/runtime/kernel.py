"""A kernel over a range of items, such as batch rows."""

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba import types

from tritonmem_kernels.cpu.runtime import recording, threads
from tritonmem_kernels.cpu.runtime.arguments import describe, unflatten
from tritonmem_kernels.cpu.runtime.jit import OPTIONS, compile_cached, device
from tritonmem_kernels.cpu.runtime.threads import HEADER, ITEMS, PARTS, SCRATCH_BYTES, WORDS

# Each kernel compiles a copy of `_entry` in which these are set.
body: Any
argument_types: Any


def _entry(stage: Any, table: Any, part: int) -> None:
    count, parts = stage[ITEMS], stage[PARTS]
    arguments = unflatten(stage, HEADER, table, part * stage[SCRATCH_BYTES], argument_types)  # noqa: F821
    for item in range(part * count // parts, (part + 1) * count // parts):
        body(item, *arguments)  # noqa: F821


class Kernel:
    """In a plan, `Kernel(body)(count, work, *arguments)` runs `body(item, *arguments)` for each.

    Arguments are tensors, `Scratch`, numbers, and tuples, dictionaries and lists of these. A
    tensor's dtype and rank must not change between calls. `work`, in the units of `threads`,
    decides on threads.
    """

    def __init__(self, body: Callable[..., None], variant: str = "") -> None:
        self.body, self.variant = device(body), variant
        self.compiled: Any = None

    def __call__(self, count: int, work: int, *arguments: Any) -> None:
        if self.compiled is None:
            kind = describe(arguments)
            self.compiled = compile_cached(
                functools.partial(numba.cfunc, types.void(WORDS, WORDS, types.int64), **OPTIONS),
                _entry,
                self.body.__name__,
                f"{self.body.__module__} {self.variant} {kind}",
                body=self.body,
                argument_types=kind,
            )
        parts = threads.count_parts(count, work)
        recording.add(recording.Stage(self.compiled.address, count, parts, arguments))
