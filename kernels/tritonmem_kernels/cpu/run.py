"""What both memories' runs share: the record, the checkpoints and the modes.

A thread takes a group of batch rows through the whole sequence, with their memories as tiles in
its scratch. Below, `b` is a row of the batch and `member` its place in the group.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritonmem_kernels.contract import RESET, RUN, segment_length
from tritonmem_kernels.cpu.runtime.jit import Array, device, inlined
from tritonmem_kernels.cpu.runtime.pool import new_buffer, new_empty
from tritonmem_kernels.cpu.simd.tiles import copy_tile, count_tiles, fill_tile, load_tiles
from tritonmem_kernels.cpu.simd.vector import LANES, counting_from, where

_NO_MODES = torch.empty(0, 0, dtype=torch.int8, device="cpu")


class Run(NamedTuple):
    interface: Array  # [T,B,interface_size]
    modes: Array  # [T,B], or empty
    contents: Array  # [B,N,W], as given
    choices: Array  # [T,B,·]
    controls: Array  # [T,B,interface_size]: the interface after its activations
    weights: Array  # [T+2,B,H,N]: the given weights, those after each step, the initial ones
    checkpoints: Array  # [segments·B·tiles,W,LANES]: the memory before each segment but the first
    segment_length: int


def allocate(
    slots: int, width: int, heads: int, choices: int, interface: Tensor, keep: bool
) -> list[Tensor]:
    """Without `keep`, the controls and weights are rings that hold one step."""
    steps, batch, size = interface.shape
    kept = steps if keep else 1
    checkpoints = (steps - 1) // segment_length(steps) if keep else 0
    return [
        interface.new_empty((steps, batch, choices), dtype=torch.int64),
        new_buffer(interface, (kept, batch, size)),
        new_buffer(interface, (kept + 2, batch, heads, slots)),
        # One axis for all, as `torch.compile` recompiles when a size leaves 1.
        new_buffer(interface, (checkpoints * batch * count_tiles(slots), width, LANES)),
    ]


class _AnyRun(ABC):
    """A memory adds `step`, and on the way back `replay`, as device functions."""

    step: Callable

    def __init__(
        self,
        settings: Any,
        state: Sequence[Tensor],
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
    ) -> None:
        self.settings, self.state = settings, state
        self.steps, self.batch, _ = interface.shape
        length, modes = segment_length(self.steps), _NO_MODES if modes is None else modes
        choices, controls, weights, checkpoints = record
        self.run = Run(interface, modes, state[0], choices, controls, weights, checkpoints, length)
        self.row_size = settings.slots * settings.width
        self.row_work = 2 * settings.slots * (settings.width + 16) * (4 + weights.shape[2])

    @abstractmethod
    def arguments(self, group: int) -> tuple:
        """What the device functions are given, with scratch for `group` rows."""


class ForwardRun(_AnyRun):
    def __init__(
        self,
        settings: Any,
        state: Sequence[Tensor],
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
        keep: bool,
        reads: Tensor,
    ) -> None:
        super().__init__(settings, state, interface, modes, record)
        self.reads, self.final = reads, tuple([new_empty(interface, x.shape) for x in state])


class BackwardRun(_AnyRun):
    def __init__(
        self,
        settings: Any,
        state: Sequence[Tensor],
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
        grad_final: Sequence[Tensor],
        grad_reads: Tensor,
        grad_interface: Tensor,
    ) -> None:
        super().__init__(settings, state, interface, modes, record)
        self.grad_final, self.grad_reads = tuple(grad_final), grad_reads
        self.grad_interface = grad_interface
        self.grad_state = tuple([new_empty(interface, x.shape) for x in grad_final])
        self.longest_segment = min(self.steps, self.run.segment_length)


@inlined
def mode_at(run: Run, t: int, b: int) -> int:
    return run.modes[t, b] if len(run.modes) else RUN


@inlined
def weight_indices(run: Run, t: int, mode: int) -> tuple[int, int]:
    """Where `run.weights` has the weights before and after step t."""
    ring = len(run.weights) - 1
    return ring if mode == RESET else t % ring, (t + 1) % ring


@device
def fill_memory(tiles: Array, slots: int, value: float) -> None:
    for index in range(len(tiles)):
        fill_tile(tiles[index], where(counting_from(index * LANES) < slots, value, 0.0))


@device
def copy_memory(target: Array, source: Array) -> None:
    for index in range(len(target)):
        copy_tile(target[index], source[index])


@inlined
def _checkpoint(run: Run, t: int, b: int, tiles: Array) -> slice:
    start = ((t // run.segment_length - 1) * len(run.contents) + b) * len(tiles)
    return slice(start, start + len(tiles))


@inlined
def save_checkpoint(run: Run, t: int, b: int, tiles: Array) -> None:
    if t and t % run.segment_length == 0 and len(run.checkpoints):
        copy_memory(run.checkpoints[_checkpoint(run, t, b, tiles)], tiles)


@inlined
def load_checkpoint(run: Run, t: int, b: int, tiles: Array) -> None:
    """The memory before step t, which starts a segment."""
    if t:
        copy_memory(tiles, run.checkpoints[_checkpoint(run, t, b, tiles)])
    else:
        load_tiles(tiles, run.contents[b])
