"""Running a program's stages: on as many threads as torch uses, leaving that number as it was."""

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
from numba.core import cgutils
from numba.extending import intrinsic

from tritonmem_kernels.cpu.runtime.jit import OPTIONS, compile_cached

WORK_PER_THREAD = 500_000  # in steps on one number; waking a thread for less does not pay

# A program's words are the number of its stages, then for each this header and its arguments.
LENGTH, FUNCTION, ITEMS, PARTS, SCRATCH_BYTES, HEADER = range(6)
WORDS = types.CPointer(types.int64)

_LAUNCH = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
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


def run_stages(program: int, table: bytes, parts: int) -> None:
    """The one launch. It uses up to `parts` threads, unless their pool is taken."""
    if parts == 1 or _pool.locked():
        _serial_launch()(program, table)
        return
    with _pool:  # a Ctrl-C between `acquire` and `try` would leave it locked
        launch = _parallel_launch()
        before, wanted = numba.get_num_threads(), min(parts, numba.config.NUMBA_NUM_THREADS)
        if before == wanted:
            launch(program, table)
            return
        try:
            numba.set_num_threads(wanted)
            launch(program, table)
        finally:
            numba.set_num_threads(before)


@intrinsic
def _call(typing_context: Any, words: Any, start: Any, table: Any, part: Any) -> Any:
    """Run a part of the stage that begins at word `start`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        stage = builder.gep(arguments[0], [arguments[1]])
        kind = ir.FunctionType(ir.VoidType(), [stage.type, stage.type, ir.IntType(64)])
        address = builder.load(cgutils.gep(builder, stage, FUNCTION))
        builder.call(builder.inttoptr(address, kind.as_pointer()), [stage, *arguments[2:]])

    return types.void(WORDS, types.int64, WORDS, types.int64), generate


def _in_turn(words: Any, table: Any) -> None:
    start = 1
    for _ in range(words[0]):
        for part in range(words[start + PARTS]):
            _call(words, start, table, part)
        start += words[start + LENGTH]


def _in_parallel(words: Any, table: Any) -> None:
    start = 1
    for _ in range(words[0]):
        if words[start + PARTS] == 1:
            _call(words, start, table, 0)
        else:
            for part in numba.prange(words[start + PARTS]):
                _call(words, start, table, part)
        start += words[start + LENGTH]


def _compile(template: Any, **options: Any) -> Any:
    decorator = functools.partial(numba.cfunc, types.void(WORDS, WORDS), **options)
    compiled = compile_cached(decorator, template, template.__name__, "")
    launch = _LAUNCH(compiled.address)
    launch.compiled = compiled  # type: ignore[attr-defined]
    return launch


@functools.cache
def _serial_launch() -> Any:
    return _compile(_in_turn, **OPTIONS)


@functools.cache
def _parallel_launch() -> Any:
    torch_threads = torch.get_num_threads()
    launch = _compile(_in_parallel, parallel=True)
    # Numba shares torch's OpenMP runtime, and sets its thread count on starting.
    if torch.get_num_threads() != torch_threads:
        torch.set_num_threads(torch_threads)
    return launch


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))
