"""Spreading a kernel over threads: as many as torch uses, and leaving that number as it was."""

import ctypes
import functools
import os
import threading
from pathlib import Path
from typing import Any

import numba
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tritonmem_kernels.cpu.runtime.jit import compile_cached

WORK_PER_THREAD = 500_000  # in steps on one number; waking a thread for less does not pay

_FORKED_WITHOUT_EXEC = 0x40  # among the flags in Linux's /proc/self/stat


def _was_forked() -> bool:
    """The fork may have come before this import, and after torch started OpenMP's threads."""
    status = Path("/proc/self/stat")
    if not status.exists():
        return False
    flags = status.read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


# Not every Numba threading layer can be entered twice at once, or used after a fork.
_pool = threading.Lock()
if _was_forked():
    _pool.acquire()


def count_parts(count: int, work: int) -> int:
    if work < 2 * WORK_PER_THREAD:
        return 1
    return min(count, work // WORK_PER_THREAD, torch.get_num_threads())


def run_parts(function: int, argument: bytes, parts: int) -> bool:
    """Call the C function `function(argument, part)` for each part, unless the pool is taken."""
    if _pool.locked():
        return False
    with _pool:  # a Ctrl-C between `acquire` and `try` would leave it locked
        run = _start_pool()
        before = numba.get_num_threads()
        try:
            numba.set_num_threads(min(parts, numba.config.NUMBA_NUM_THREADS))
            run(function, ctypes.cast(ctypes.c_char_p(argument), ctypes.c_void_p).value, parts)
        finally:
            numba.set_num_threads(before)
    return True


@intrinsic
def _call(typing_context: Any, function: Any, argument: Any, part: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = ir.IntType(64)
        kind = ir.FunctionType(ir.VoidType(), [word.as_pointer(), word])
        callee = builder.inttoptr(arguments[0], kind.as_pointer())
        builder.call(callee, [builder.inttoptr(arguments[1], word.as_pointer()), arguments[2]])

    return types.void(types.int64, types.int64, types.int64), generate


def _each_part(function: int, argument: int, parts: int) -> None:
    for part in numba.prange(parts):
        _call(function, argument, part)


@functools.cache
def _start_pool() -> Any:
    torch_threads = torch.get_num_threads()
    decorator = functools.partial(
        numba.njit, "void(int64, int64, int64)", parallel=True, nogil=True
    )
    run = compile_cached(decorator, _each_part, "each_part", "")
    # Numba shares torch's OpenMP runtime, and sets its thread count on starting.
    if torch.get_num_threads() != torch_threads:
        torch.set_num_threads(torch_threads)
    return run


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))
