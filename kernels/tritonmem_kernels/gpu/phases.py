"""A time step as a list of phases, and which of them share a launch.

A phase needs the results of the one before. Within one program a barrier provides them, so phases
that a single program a row can run are joined. cuBLAS and a memory of several parts come between.
"""

import functools
from typing import NamedTuple

import triton.language as tl

from tritonmem_kernels.gpu.forms import Form
from tritonmem_kernels.gpu.runtime.tiling import FEW_WARPS, MAX_REGISTERS, ceil_div

MASK, GATES, CELL, INTERFACE, STAGE = map(tl.constexpr, range(5))


class Sizes(NamedTuple):
    """The widths of the controller's buffers, in columns."""

    cell: int
    layers: int
    hidden: int
    reads: int
    state: int  # [h | c], h, or nothing
    recurrent: int  # the part of the state that the gates' product takes
    gates: int
    interface: int
    masked: tuple[bool, ...]  # for each layer


class Phase(NamedTuple):
    kind: int
    number: int  # of the layer, or of the memory's stage
    programs: int  # that share a row's work, if the phase has a launch to itself; 0 is cuBLAS
    joins: bool  # whether one program a row may do it all


class Stages(NamedTuple):
    """A memory's, one way."""

    on_spans: tuple[bool, ...]  # whether each works on slots, and not on the interface's columns
    parts: int
    column_blocks: int
    warps: int
    registers: int


class Stretch(NamedTuple):
    """The phases that one launch runs."""

    kinds: tuple[int, ...]
    numbers: tuple[int, ...]
    whole: bool  # every step, or only the one that it is given
    threads: int


class Group(NamedTuple):
    """A stretch, and the size of its launch."""

    stretch: Stretch
    programs: int  # for each batch row; 0 is cuBLAS
    warps: int
    registers: int
    controls: bool  # whether any phase is the controller's
    remembers: bool  # or the memory's


@functools.lru_cache(maxsize=256)
def schedule(sizes: Sizes | None, stages: Stages | None, form: Form, backward: bool) -> list[Group]:
    """The launches of a step, in order."""
    control = _controller_phases(sizes, form) if sizes else []
    memory = _memory_phases(stages) if stages else []
    joined: list[list[Phase]] = []
    for phase in memory + control[::-1] if backward else control + memory:
        if joined and phase.joins and joined[-1][-1].joins:
            joined[-1].append(phase)
        else:
            joined.append([phase])
    return [_group(phases, stages, form) for phases in joined]


def _group(phases: list[Phase], stages: Stages | None, form: Form) -> Group:
    kinds, numbers, programs, _ = zip(*phases, strict=True)
    controls, remembers = set(kinds) != {STAGE.value}, STAGE.value in kinds
    warps, registers = (
        (stages.warps, stages.registers) if stages and remembers else (FEW_WARPS, MAX_REGISTERS)
    )
    stretch = Stretch(kinds, numbers, form.whole, 32 * warps)
    return Group(
        stretch, programs[0] if len(phases) == 1 else 1, warps, registers, controls, remembers
    )


def _memory_phases(stages: Stages) -> list[Phase]:
    return [
        Phase(STAGE.value, number, stages.parts, stages.parts == 1)
        if on_spans
        else Phase(STAGE.value, number, stages.column_blocks, True)
        for number, on_spans in enumerate(stages.on_spans)
    ]


def _controller_phases(sizes: Sizes, form: Form) -> list[Phase]:
    """In the order forward."""

    def product(kind: int, depth: int, in_kernel: bool) -> Phase:
        return Phase(kind, depth, int(in_kernel), in_kernel)

    def elementwise(kind: int, depth: int, columns: int) -> Phase:
        return Phase(kind, depth, ceil_div(columns, 32 * FEW_WARPS), True)

    phases = []
    for depth in range(sizes.layers):
        below = sizes.hidden if depth else sizes.reads
        if sizes.masked[depth] and below + sizes.state:
            phases.append(elementwise(MASK.value, depth, below + sizes.state))
        if below + sizes.recurrent:
            phases.append(product(GATES.value, depth, form.gates))
        phases.append(elementwise(CELL.value, depth, sizes.hidden))
    if sizes.interface:
        phases.append(product(INTERFACE.value, sizes.layers - 1, form.interface))
    return phases
