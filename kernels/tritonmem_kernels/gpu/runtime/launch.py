"""Launching kernels, on the current device and stream.

`kernel[grid](...)` binds and specialises every argument at every call, which takes longer than a
small kernel runs. A prepared launch does that once for a kernel, and then calls what was compiled.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import knobs
from triton.runtime import driver

from tritonmem_kernels.gpu.runtime.requirements import explains_failure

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


@explains_failure
def prepare(kernel: Any, programs: Programs, arguments: dict[str, Any]) -> Launch:
    """Return a function that launches `kernel`, given its first argument.

    `arguments` are the others by name, with constants in capitals; any left out are None. The
    kernel must specialise on no integer's value.
    """
    names, grid = kernel.arg_names[1:], (programs.rows, programs.parts, 1)
    rest = [*map(arguments.get, names)]
    if knobs.runtime.interpret:
        return lambda first: kernel[grid](first, *rest)
    device = driver.active.get_current_device()
    constants = [x for name, x in zip(names, rest, strict=True) if name.isupper()]
    variables = _specialisation(rest[: len(rest) - len(constants)])
    key = kernel.fn, device, programs.warps, programs.registers, *constants, *variables
    if key not in _compiled:
        _compiled[key] = kernel.warmup(0, *rest, grid=grid, **programs.options())
    run, stream = _compiled[key][grid], driver.active.get_current_stream(device)
    return lambda first: run(first, *rest, stream=stream)


def _specialisation(arguments: Iterable[Any]) -> Iterator[object]:
    """All that Triton's choice of a compiled kernel depends on."""
    for x in arguments:
        if isinstance(x, Tensor):
            yield x.dtype, x.data_ptr() % ALIGNMENT == 0
        elif isinstance(x, tuple):
            yield tuple(_specialisation(x))
        else:
            yield type(x), isinstance(x, int) and x >= 2**31
