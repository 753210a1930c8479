"""Each plan is recorded once for a layout of its tensors, and repeated from then on."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tritonmem_kernels.cpu.runtime.program import Program
from tritonmem_kernels.cpu.runtime.recording import Recording
from tritonmem_kernels.torch_internals import guard_for

MOST_KEPT_BYTES = 2**24  # past this, all programs are dropped and recorded again as needed
_BYTES_PER_TENSOR = 512  # a guard's check of it, or its allocator


class _Programs:
    def __init__(self) -> None:
        self.by_key: dict[tuple, list[tuple[Callable[..., bool], Program]]] = {}
        self.bytes = 0


_programs = _Programs()


def run(plan: Callable, tensors: Sequence[Any], *settings: Any) -> list[Any]:
    program, given = prepare(plan, tensors, settings, lasting=False)
    results = program.allocate(given)
    program.launch(given)
    return results


def repeat(plan: Callable, tensors: list[Any], *settings: Any) -> list[Any] | None:
    """`run`, if it has run on tensors just like these. They need not have been checked."""
    for guard, program in _programs.by_key.get(_key(plan, tensors, settings), ()):
        if guard(*tensors):
            results = program.allocate(tensors)
            program.launch(tensors)
            return results
    return None


def is_prepared(plan: Callable, tensors: Sequence[Any], *settings: Any) -> bool:
    return _look_up(plan, tensors, settings)[0] is not None


def prepare(
    plan: Callable, tensors: Sequence[Any], settings: tuple, lasting: bool
) -> tuple[Program, list[Tensor]]:
    """The program, and the tensors to give it."""
    global _programs
    program, given, key = _look_up(plan, tensors, settings)
    if program is None:
        program = Program(Recording(plan, tensors, settings), lasting)
        size = 8 * len(program.words) + _BYTES_PER_TENSOR * (len(given) + len(program.allocators))
        if _programs.bytes + size > MOST_KEPT_BYTES:
            _programs = _Programs()
        _programs.by_key.setdefault(key, []).append((guard_for(given), program))
        _programs.bytes += size
    return program, given


def _look_up(
    plan: Callable, tensors: Sequence[Any], settings: tuple
) -> tuple[Program | None, list[Tensor], tuple]:
    given: list[Tensor] = []
    absent = []
    for x in tensors:
        if x is None:
            absent.append(len(given))
        else:
            given.append(x)
    key = *_key(plan, given, settings), *absent
    for guard, program in _programs.by_key.get(key, ()):
        if guard(*given):
            return program, given, key
    first = {id(x): place for place, x in reversed([*enumerate(given)])}
    if len(first) == len(given):
        return None, given, key
    # A guard refuses a tensor that it meets twice, as a tied weight, but takes an alias of it.
    distinct = iter([x if first[id(x)] == place else x.detach() for place, x in enumerate(given)])
    return _look_up(plan, [x if x is None else next(distinct) for x in tensors], settings)


def _key(plan: Callable, given: Sequence[Any], settings: tuple) -> tuple:
    """The guards decide. The two shapes only keep the lists of them short."""
    return plan, settings, torch.get_num_threads(), given[0].shape, getattr(given[1], "shape", None)
