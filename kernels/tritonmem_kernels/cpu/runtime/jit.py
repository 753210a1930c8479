"""Compiling kernels with Numba, and keeping them on disk."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeAlias

import numba
from numba.extending import register_jitable

# Inside a kernel. Arrays are float32 unless said otherwise; a vector is `vector.LANES` numbers.
Array: TypeAlias = Any
Vector: TypeAlias = Any

# Kernels allocate nothing, and without Numba's runtime a view costs no reference count.
OPTIONS = {"_nrt": False, "error_model": "numpy"}

device = register_jitable(**OPTIONS, no_cfunc_wrapper=True)
inlined = register_jitable(**OPTIONS, no_cfunc_wrapper=True, forceinline=True)


@functools.cache
def _sources() -> bytes:
    package = Path(__file__).parents[1]
    paths = sorted([*package.rglob("*.py"), *package.parent.glob("*.py")])
    return b"".join(path.read_bytes() for path in paths)


def compile_cached(
    decorator: Callable[..., Callable], template: Any, name: str, key: str, **names: Any
) -> Any:
    """Compile `template` with `names` among its globals; `key` must tell such variants apart.

    Numba's cache overlooks globals and edits to other files, so a digest of both goes into the
    name that it files the code under.
    """
    digest = hashlib.sha256(_sources() + f"{key} {numba.config.BOUNDSCHECK}".encode()).hexdigest()
    function = FunctionType(template.__code__, {**template.__globals__, **names})
    function.__qualname__ = function.__name__ = f"{name}_{digest[:16]}"
    try:
        return decorator(cache=True)(function)
    except RuntimeError as error:
        if "cannot cache" not in str(error):
            raise
        return decorator(cache=False)(function)  # no folder is writable
