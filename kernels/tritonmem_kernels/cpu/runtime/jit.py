"""Compiling kernels with Numba, and keeping them on disk."""

import contextlib
import hashlib
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, TypeAlias

import numba
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.extending import register_jitable

if numba.config.DISABLE_JIT:
    raise RuntimeError(
        "backend 'numba' cannot run with NUMBA_DISABLE_JIT set, as its kernels exist only "
        "compiled: unset it, or use backend='reference'"
    )

# Inside a kernel. Arrays are float32 unless said otherwise; a vector is `vector.LANES` numbers.
Array: TypeAlias = Any
Vector: TypeAlias = Any

# Kernels allocate nothing, and without Numba's runtime a view costs no reference count.
OPTIONS = {"_nrt": False, "error_model": "numpy"}

device = register_jitable(**OPTIONS, no_cfunc_wrapper=True)
inlined = register_jitable(**OPTIONS, no_cfunc_wrapper=True, forceinline=True)
# Compiled only as part of its caller. Else LLVM would go over all that it calls once more.
merged = numba.njit(inline="always")
# Numba lets a function return a view only with its runtime, which finds no owner to count here.
viewing = register_jitable(**OPTIONS | {"_nrt": True}, no_cfunc_wrapper=True, forceinline=True)


_PACKAGE = Path(__file__).parents[1]
_PATHS = sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.parent.glob("*.py")])
_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in _PATHS)).hexdigest()


def compile_cached(
    decorator: Callable[..., Callable], template: Any, name: str, key: str, **names: Any
) -> Any:
    """Compile `template` with `names` among its globals; `key` must tell such variants apart.

    Numba's cache overlooks globals and edits to other files, and processes that add different
    entries under one name can corrupt it. So all that shapes the code goes into the name.
    """
    processor = cpu_target.target_context.codegen().magic_tuple()
    identity = f"{_SOURCES} {key} {processor} {numba.config.BOUNDSCHECK}"
    digest = hashlib.sha256(identity.encode()).hexdigest()
    function = FunctionType(template.__code__, {**template.__globals__, **names})
    function.__qualname__ = function.__name__ = f"{name}_{digest[:16]}"
    with _interrupt_deferred():
        try:
            return _through_cache(decorator, function)
        except (OSError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "cannot cache" not in str(error):
                raise
            return decorator(cache=False)(function)  # no folder is writable, or the disk is full


def _through_cache(decorator: Callable[..., Callable], function: FunctionType) -> Any:
    try:
        return decorator(cache=True)(function)
    except (EOFError, pickle.UnpicklingError):  # a file that a crash cut short
        FunctionCache(function).flush()
        return decorator(cache=True)(function)


@contextlib.contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Hold a first Ctrl-C until the block ends. LLVM's callbacks into Python would swallow it."""
    handler, held = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def hold(*arguments: Any) -> None:
        signal.signal(signal.SIGINT, handler)
        held.append(arguments)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])
