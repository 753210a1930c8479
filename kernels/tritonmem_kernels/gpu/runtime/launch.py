"""Launching kernels, on the current device and stream.

`kernel[grid](...)` binds and specialises every argument at every call, which takes longer than a
small kernel runs. A prepared launch does that once for a kernel, and then calls what was compiled.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import knobs
from triton.runtime import driver

from tritonmem_kernels.gpu.runtime.requirements import explains_failure
from tritonmem_kernels.torch_internals import pytree

ALIGNMENT = 16  # bytes: Triton compiles a kernel for each pattern of pointers that have it

Launch = Callable[[int], object]

_compiled: dict[tuple, Any] = {}


class Programs(NamedTuple):
    rows: int
    parts: int
    warps: int
    registers: int  # at most, of a thread

    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"num_warps": self.warps, "enable_fp_fusion": True}
        if torch.version.hip is None:  # left to itself, ptxas spills a little for occupancy
            options["maxnreg"] = self.registers
        return options


@explains_failure
def launch(kernel: Any, programs: Programs, *arguments: object, **constants: object) -> None:
    kernel[programs.rows, programs.parts](*arguments, **constants, **programs.options())


class Arguments:
    """Some of a kernel's arguments by name, and all that Triton's choice of a binary depends on.

    The kernel must specialise on no integer's value, and a tensor's dtype must never change.
    """

    def __init__(self, variables: dict[str, Any], constants: dict[str, Any]) -> None:
        self.by_name = variables | constants
        self.key = *constants.values(), _specialisation(variables.values())


def _specialisation(arguments: Iterable[Any]) -> tuple:
    found: list[object] = []
    for x in arguments:
        if type(x) is int:
            found.append("i64" if x >= 2**31 else "i32")
        elif isinstance(x, tuple):
            found.append(_specialisation(x))
        elif type(x) is not float:
            found.append(x.data_ptr() % ALIGNMENT == 0)
    return tuple(found)


class _Pointer:
    """A tensor as the compiler is told of it: no more than a prepared launch's key holds."""

    def __init__(self, tensor: Tensor) -> None:
        self.dtype = tensor.dtype
        # Bytes are loaded singly, so a slice of them may as well share one binary with the rest.
        self.offset = 1 if tensor.element_size() == 1 else tensor.data_ptr() % ALIGNMENT

    def data_ptr(self) -> int:
        return self.offset

    def ptr_range(self) -> int:
        """On AMD, Triton would otherwise address a storage under 2 GiB in 32 bits."""
        return 2**63 - 1


@explains_failure
def prepare(kernel: Any, programs: Programs, *shares: Arguments) -> Launch:
    """Return a function that takes the first argument and launches on the stream current by then.

    The `shares` hold the other arguments, and any that they leave out is None.
    """
    by_name: dict[str, Any] = {}
    for share in shares:
        by_name |= share.by_name
    rest, grid = [*map(by_name.get, kernel.arg_names[1:])], (programs.rows, programs.parts, 1)
    if knobs.runtime.interpret:
        return lambda first: kernel[grid](first, *rest)
    device = driver.active.get_current_device()
    key = kernel.fn, device, programs.warps, programs.registers, *[x.key for x in shares]
    if (compiled := _compiled.get(key)) is None:
        described = pytree.tree_map_only(Tensor, _Pointer, rest)
        compiled = _compiled[key] = kernel.warmup(0, *described, grid=grid, **programs.options())
    run, current_stream = compiled[grid], driver.active.get_current_stream
    return lambda first: run(first, *rest, stream=current_stream(device))
