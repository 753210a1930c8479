"""The NTM's step: one pass over the memory to address it, and one to read and write."""

from typing import NamedTuple

from tritonmem_kernels.contract import HOLD, RESET
from tritonmem_kernels.cpu.formulas.cosine import Match, cosines, normalize_keys, scratch_for_match
from tritonmem_kernels.cpu.formulas.erase_add import erase_add
from tritonmem_kernels.cpu.interface import activate
from tritonmem_kernels.cpu.memories.ntm.heads import (
    Stages,
    address,
    previous_weights,
    scratch_for_stages,
    split_controls,
)
from tritonmem_kernels.cpu.runs import (
    ForRows,
    Forth,
    ForwardRun,
    enter,
    entry_at,
    fill_memory,
    is_last,
    leave,
    mode_at,
    row_of,
    save_checkpoint,
)
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.simd.access import matrix
from tritonmem_kernels.cpu.simd.contractions import add_weighted_slots
from tritonmem_kernels.cpu.simd.rows import copy_rows, fill
from tritonmem_kernels.cpu.simd.sums import clear_sums, finish_sums, scratch_for_sums
from tritonmem_kernels.cpu.simd.vector import LANES


class _Own(NamedTuple):
    match: Match
    stages: Stages
    previous: Array  # [H,N]
    read_sums: Array


@device
def _step(arrays: Forth, t: int, b: int) -> None:
    shared, final, (match, stages, scratch, read_sums) = arrays.shared, arrays.final, arrays.own
    settings, readers, mode = shared.settings, shared.settings.read_heads, mode_at(shared, t, b)
    tiles, weights = row_of(arrays.tiles.contents, b), entry_at(shared.record.weights, t, b)
    previous = previous_weights(shared, t, b, mode, scratch)
    if t == 0:
        enter(tiles, shared.given.contents[b], arrays.in_place)
    save_checkpoint(shared, shared.checkpoints.contents, t, b, tiles)
    if mode == RESET:
        fill_memory(tiles, settings.slots, shared.initial.contents[0])

    if mode == HOLD:
        copy_rows(weights, previous)
        fill(shared.reads[t, b], 0.0)
    else:
        row = entry_at(shared.record.controls, t, b)
        activate(shared.fields, row, shared.interface[t, b])
        controls = split_controls(shared.fields, row)
        normalize_keys(match, controls.keys)
        for i in range(len(tiles)):
            cosines(match, i * LANES, tiles[i])
        address(weights, previous, match.similarity, controls, stages)
        clear_sums(read_sums)
        for i in range(len(tiles)):
            add_weighted_slots(read_sums, weights, i * LANES, tiles[i])
            erase_add(
                tiles[i], tiles[i], weights[readers:], i * LANES, controls.erase, controls.add
            )
        finish_sums(matrix(shared.reads[t, b], 0, readers, settings.width), read_sums, False)

    if is_last(shared, t):
        leave(final.contents[b], tiles, arrays.in_place)
        copy_rows(final.read_weights[b], weights[:readers])
        copy_rows(final.write_weights[b], weights[readers:])


class Forward(ForwardRun):
    step = staticmethod(_step)

    def own(self, for_rows: ForRows) -> _Own:
        slots, width, readers, writers, _ = self.settings
        return _Own(
            scratch_for_match(readers + writers, slots, width),
            scratch_for_stages(self.settings),
            Scratch(readers + writers, slots),
            scratch_for_sums(readers, slots, width),
        )
