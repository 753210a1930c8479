"""A time step as a list of phases, and which of them share a launch.

A phase needs the results of the one before. Within one program a barrier provides them, so phases
that a single program a row can run are joined. cuBLAS and a memory of several parts come between.
"""

from collections.abc import Sequence
from typing import NamedTuple

import triton.language as tl

from tritonmem_kernels.gpu.forms import Form
from tritonmem_kernels.gpu.runtime.tiling import FEW_WARPS, ceil_div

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


class Phase(NamedTuple):
    kind: int
    number: int  # of the layer, or of the memory's stage
    programs: int  # that share a row's work, if the phase has a launch to itself; 0 is cuBLAS
    joins: bool  # whether one program a row may do it all


def controller_phases(sizes: Sizes, masked: Sequence[bool], form: Form) -> list[Phase]:
    """In the order forward."""

    def product(kind: int, depth: int, in_kernel: bool) -> Phase:
        return Phase(kind, depth, int(in_kernel), in_kernel)

    def elementwise(kind: int, depth: int, columns: int) -> Phase:
        return Phase(kind, depth, ceil_div(columns, 32 * FEW_WARPS), True)

    phases = []
    for depth in range(sizes.layers):
        below = sizes.hidden if depth else sizes.reads
        if masked[depth] and below + sizes.state:
            phases.append(elementwise(MASK.value, depth, below + sizes.state))
        if below + sizes.recurrent:
            phases.append(product(GATES.value, depth, form.gates))
        phases.append(elementwise(CELL.value, depth, sizes.hidden))
    if sizes.interface:
        phases.append(product(INTERFACE.value, sizes.layers - 1, form.interface))
    return phases


def join(phases: list[Phase]) -> list[list[Phase]]:
    """The phases of each launch."""
    launches: list[list[Phase]] = []
    for phase in phases:
        if launches and phase.joins and launches[-1][-1].joins:
            launches[-1].append(phase)
        else:
            launches.append([phase])
    return launches
