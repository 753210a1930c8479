"""LRUA's step: one pass over the memory to write and address it, and one to read."""

from typing import NamedTuple

from tritonmem_kernels.contract import HOLD, RESET
from tritonmem_kernels.cpu.formulas.cosine import Match, cosines, normalize_keys, scratch_for_match
from tritonmem_kernels.cpu.formulas.lrua_write import find_least_used, lrua_write
from tritonmem_kernels.cpu.formulas.softmax import softmax
from tritonmem_kernels.cpu.interface import activate
from tritonmem_kernels.cpu.memories.lrua.heads import previous_weights, split_controls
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
from tritonmem_kernels.cpu.simd.access import load, matrix, store
from tritonmem_kernels.cpu.simd.contractions import add_weighted_slots
from tritonmem_kernels.cpu.simd.rows import copy, copy_rows, fill
from tritonmem_kernels.cpu.simd.sums import clear_sums, finish_sums, scratch_for_sums
from tritonmem_kernels.cpu.simd.vector import LANES, splat


class _Own(NamedTuple):
    match: Match
    previous: Array  # [H,N]
    read_sums: Array


@device
def _update_usage(usage: Array, decay: float, read_weights: Array, write_weights: Array) -> None:
    for start in range(0, len(usage), LANES):
        used = splat(0.0)
        for head in range(len(read_weights)):
            used += load(read_weights[head], start) + load(write_weights[head], start)
        store(usage, start, load(usage, start) * decay + used)


@device
def _step(arrays: Forth, t: int, b: int) -> None:
    """The final write weights and usage are kept up to date."""
    shared, final, (match, scratch, read_sums) = arrays.shared, arrays.final, arrays.own
    settings, record, mode = shared.settings, shared.record, mode_at(shared, t, b)
    tiles, weights = row_of(arrays.tiles.contents, b), entry_at(record.read_weights, t, b)
    written, usage, least = (
        final.write_weights[b],
        final.usage[b],
        entry_at(record.least_used, t, b),
    )
    previous = previous_weights(shared, t, b, mode, scratch)
    if t == 0:
        enter(tiles, shared.given.contents[b], arrays.in_place)
        copy(usage, shared.given.usage[b])
    save_checkpoint(shared, shared.checkpoints.contents, t, b, tiles)
    if mode == RESET:
        fill_memory(tiles, settings.slots, shared.initial.contents[0])
        fill(usage, shared.initial.usage[0])
    find_least_used(least, usage, match.inverse_lengths)

    if mode == HOLD:
        if t == 0:
            copy_rows(written, shared.given.write_weights[b])
        copy_rows(weights, previous)
        fill(shared.reads[t, b], 0.0)
    else:
        row = entry_at(record.controls, t, b)
        activate(shared.fields, row, shared.interface[t, b])
        keys, values, strength, gate = split_controls(shared.fields, row)
        normalize_keys(match, keys)
        for i in range(len(tiles)):
            lrua_write(tiles[i], written, tiles[i], least, previous, i * LANES, values, gate)
            cosines(match, i * LANES, tiles[i])
        for head in range(settings.heads):
            softmax(weights[head], match.similarity[head], strength[head] if len(strength) else 1.0)
        clear_sums(read_sums)
        for i in range(len(tiles) - 1, -1, -1):  # the last tiles are still in the cache
            add_weighted_slots(read_sums, weights, i * LANES, tiles[i])
        finish_sums(matrix(shared.reads[t, b], 0, settings.heads, settings.width), read_sums, False)
        _update_usage(usage, settings.decay, weights, written)

    if len(record.write_weights):
        copy_rows(record.write_weights[t, b], written)
    if is_last(shared, t):
        leave(final.contents[b], tiles, arrays.in_place)
        copy_rows(final.read_weights[b], weights)


class Forward(ForwardRun):
    step = staticmethod(_step)

    def own(self, for_rows: ForRows) -> _Own:
        slots, width, heads = self.settings[:3]
        match, sums = scratch_for_match(heads, slots, width), scratch_for_sums(heads, slots, width)
        return _Own(match, Scratch(heads, slots), sums)
