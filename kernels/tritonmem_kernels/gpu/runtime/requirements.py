"""Saying what Triton lacks when a launch fails, as its own errors seldom do.

Nothing is refused beforehand: a warm cache may need no compiler, and an older card may do.
"""

import functools
import os
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import torch
from triton import knobs

LEAST_CAPABILITY = (8, 0)
WAY_OUT = 'backend="reference" runs on plain PyTorch instead.'

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def missing_requirement() -> str | None:
    """For the current device."""
    if torch.cuda.is_available() and torch.version.hip is None:
        capability = torch.cuda.get_device_capability()
        if capability < LEAST_CAPABILITY:
            return "compute capability {}.{} or later, and this GPU has {}.{}".format(
                *LEAST_CAPABILITY, *capability
            )
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"a C compiler, and finds no {' or '.join(compilers)}: install one, or set CC"
    header = Path(sysconfig.get_path("include"), "Python.h")
    if not header.exists():
        return f"Python's headers, and {header} is missing: install them (python3-dev on Debian)"
    return None


def explains_failure(launch: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    @functools.wraps(launch)
    def explained(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        try:
            return launch(*arguments, **options)
        except Exception as error:
            if not knobs.runtime.interpret and (need := missing_requirement()):
                raise RuntimeError(f"Triton cannot run: it needs {need}. {WAY_OUT}") from error
            error.add_note(f"Triton failed. {WAY_OUT}")
            raise

    return explained
