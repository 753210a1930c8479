"""What every memory's run shares: its arrays, the checkpoints and the modes.

In the scan, a thread takes a group of batch rows through the whole sequence, with their memories
as tiles in its scratch. A run that is taken step by step keeps every row's in a tensor instead.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from tritonmem_kernels.contract import RUN, Call, CallGradients
from tritonmem_kernels.cpu.runtime.jit import Array, device, inlined, viewing
from tritonmem_kernels.cpu.runtime.pool import allocate
from tritonmem_kernels.cpu.runtime.recording import new_empty
from tritonmem_kernels.cpu.simd.access import matrix
from tritonmem_kernels.cpu.simd.rows import fill_rows
from tritonmem_kernels.cpu.simd.tiles import (
    copy_tile,
    count_tiles,
    fill_tile,
    load_tile,
    load_tiles,
    store_tiles,
)
from tritonmem_kernels.cpu.simd.vector import LANES, counting_from, where

# Gives an array of this shape for each row at hand, which lasts from step to step. See `row_of`.
ForRows = Callable[..., Any]


class Shared(NamedTuple):
    """A `Call` as device functions get it. Those of type Any are named tuples, by its names."""

    settings: Any
    fields: Any  # each a `Place`
    initial: Any  # each tensor's initial value, and that in its first slot
    given: Any
    interface: Array
    modes: Array  # or empty
    record: Any
    checkpoints: Any
    segment_length: int
    reads: Array


class Forth(NamedTuple):
    """What a memory's step forward is given."""

    shared: Shared
    final: Any
    tiles: Any  # of each checkpointed tensor: [rows,tiles,W,LANES]
    in_place: bool  # whether these are a view of the given tensor, which is also the final one
    own: Any


class Back(NamedTuple):
    """What a memory's step backward is given."""

    shared: Shared
    grad_final: Any
    grad_traced: Any  # without steps, unless the call was traced
    grad_interface: Array
    grad_state: Any
    grad_tiles: Any  # of each checkpointed tensor: [rows,tiles,W,LANES]
    segments: Any  # each of them through a replayed segment: [rows,steps,tiles,W,LANES]
    own: Any


class Run:
    """A memory's run one way. A memory adds `own`, and `step(arrays, t, b)`, a device function."""

    step: ClassVar[Callable]

    def __init__(self, call: Call) -> None:
        self.call, description = call, call.description
        self.settings, (self.steps, self.batch, _) = description.settings, call.interface.shape
        self.large = {name: description.state[name].shape for name in description.checkpointed()}
        self.row_size = sum([slots * width for slots, width in self.large.values()])
        heads = max([field.heads for field in description.fields.values()])
        passes = 2 * (4 + heads)
        self.row_work = passes * sum([slots * (width + 16) for slots, width in self.large.values()])

    def own(self, for_rows: ForRows) -> tuple:
        """The scratch that only this memory's step looks into."""
        raise NotImplementedError

    def _shared(self) -> Shared:
        (description, state, interface, modes, record, reads) = self.call
        initial = {
            name: (float(x.initial), float(x.initial if x.first_slot is None else x.first_slot))
            for name, x in description.state.items()
        }
        modes = new_empty(interface, (0, 0), torch.int8) if modes is None else modes
        places = description.places()
        return Shared(self.settings, places, initial, state, interface, modes, *record, reads)

    def _tiles(self, for_rows: ForRows, *steps: int) -> dict[str, Any]:
        return {
            name: for_rows(*steps, count_tiles(slots), width, LANES)
            for name, (slots, width) in self.large.items()
        }


class ForwardRun(Run):
    def __init__(self, call: Call, final: dict[str, Tensor]) -> None:
        super().__init__(call)
        self.final = final

    def arrays(self, for_rows: ForRows) -> Forth:
        in_place = any(self.final[name] is self.call.state[name] for name in self.large)
        if in_place:
            tiles = {name: _as_tiles(self.final[name]) for name in self.large}
        else:
            tiles = self._tiles(for_rows)
        return Forth(self._shared(), self.final, tiles, in_place, self.own(for_rows))


class BackwardRun(Run):
    def __init__(self, call: Call, gradients: CallGradients) -> None:
        super().__init__(call)
        self.gradients = gradients
        self.grad_state = {name: new_empty(x, x.shape) for name, x in gradients.final.items()}

    def arrays(self, for_rows: ForRows) -> Back:
        (final, traced, interface), record = self.gradients, self.call.record
        traced = traced or {
            name: record.entries[name][:0] for name in self.call.description.traced()
        }
        tiles = self._tiles(for_rows)
        segments = self._tiles(for_rows, min(self.steps, record.segment_length))
        own = self.own(for_rows)
        return Back(self._shared(), final, traced, interface, self.grad_state, tiles, segments, own)


def checkpoint_size(shape: Sequence[int]) -> int:
    slots, width = shape
    return count_tiles(slots) * LANES * width


def in_place_copy(tensor: Tensor) -> Tensor:
    """With the slots innermost and room for whole tiles, so that `_as_tiles` can view it."""
    batch, slots, width = tensor.shape
    # With an odd number of tiles, a tile's rows do not compete for the same sets of the cache.
    shape = batch, width, (count_tiles(slots) | 1) * LANES
    storage = allocate(math.prod(shape)).zero_().view(shape)
    return storage[..., :slots].mT.copy_(tensor).detach()


def _as_tiles(tensor: Tensor) -> Tensor:
    (batch, slots, width), (row_stride, _, column_stride) = tensor.shape, tensor.stride()
    shape = batch, count_tiles(slots), width, LANES
    return tensor.as_strided(shape, (row_stride, LANES, column_stride, 1))


@inlined
def mode_at(shared: Shared, t: int, b: int) -> int:
    return shared.modes[t, b] if len(shared.modes) else RUN


@inlined
def is_last(shared: Shared, t: int) -> bool:
    return t == len(shared.interface) - 1


@viewing
def entry_at(entry: Array, t: int, b: int) -> Array:
    return entry[t % len(entry), b]


@viewing
def row_of(array: Array, b: int) -> Array:
    """Of an array from `ForRows`. A group of rows starts at a multiple of its length."""
    return array[b % len(array)]


@device
def fill_initial(weights: Array, initial: tuple[float, float]) -> None:
    fill_rows(weights, initial[0])
    for head in range(len(weights)):
        weights[head, 0] = initial[1]


@device
def fill_memory(tiles: Array, slots: int, value: float) -> None:
    for index in range(len(tiles)):
        fill_tile(tiles[index], where(counting_from(index * LANES) < slots, value, 0.0))


@viewing
def _checkpoint_tile(checkpoints: Array, index: int, tiles: Array) -> Array:
    return matrix(checkpoints, index * tiles.shape[1] * LANES, tiles.shape[1], LANES)


@device
def enter(tiles: Array, given: Array, in_place: bool) -> None:
    """Before a sequence's first step."""
    if in_place:  # only to clear the slots past the last, which a NaN may have reached
        load_tile(tiles[len(tiles) - 1], given, (len(tiles) - 1) * LANES)
    else:
        load_tiles(tiles, given)


@inlined
def leave(final: Array, tiles: Array, in_place: bool) -> None:
    if not in_place:
        store_tiles(final, tiles)


@inlined
def _first_tile(shared: Shared, t: int, b: int, tiles: Array) -> int:
    return ((t // shared.segment_length - 1) * shared.interface.shape[1] + b) * len(tiles)


@inlined
def save_checkpoint(shared: Shared, checkpoints: Array, t: int, b: int, tiles: Array) -> None:
    if t and t % shared.segment_length == 0:
        first = _first_tile(shared, t, b, tiles)
        for i in range(len(tiles)):
            copy_tile(_checkpoint_tile(checkpoints, first + i, tiles), tiles[i])


@inlined
def load_checkpoint(
    shared: Shared, checkpoints: Array, given: Array, t: int, b: int, tiles: Array
) -> None:
    """The memory before step t, which starts a segment."""
    if t:
        first = _first_tile(shared, t, b, tiles)
        for i in range(len(tiles)):
            copy_tile(tiles[i], _checkpoint_tile(checkpoints, first + i, tiles))
    else:
        load_tiles(tiles, given[b])


@inlined
def ends_segment(shared: Shared, t: int) -> bool:
    """Whether the way back enters a segment at step t, and must first replay it."""
    return is_last(shared, t) or (t + 1) % shared.segment_length == 0
