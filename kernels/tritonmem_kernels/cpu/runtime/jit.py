"""Compiling kernels with Numba, and keeping them on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeAlias

import numba
from numba.core.registry import cpu_target
from numba.extending import register_jitable

# Inside a kernel. Arrays are float32 unless said otherwise; a vector is `vector.LANES` numbers.
Array: TypeAlias = Any
Vector: TypeAlias = Any

# Kernels allocate nothing, and without Numba's runtime a view costs no reference count.
OPTIONS = {"_nrt": False, "error_model": "numpy"}

device = register_jitable(**OPTIONS, no_cfunc_wrapper=True)
inlined = register_jitable(**OPTIONS, no_cfunc_wrapper=True, forceinline=True)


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
    try:
        return decorator(cache=True)(function)
    except RuntimeError as error:
        if "cannot cache" not in str(error):
            raise
        return decorator(cache=False)(function)  # no folder is writable
