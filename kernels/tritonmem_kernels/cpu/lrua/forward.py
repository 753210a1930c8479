"""LRUA's step: one pass over the memory to write and address it, and one to read."""

from typing import NamedTuple

from torch import Tensor

from tritonmem_kernels.contract import HOLD, RESET, LRUASettings
from tritonmem_kernels.cpu.formulas.cosine import Match, cosines, normalize_keys, scratch_for_match
from tritonmem_kernels.cpu.formulas.lrua_write import find_least_used, lrua_write
from tritonmem_kernels.cpu.formulas.softmax import softmax
from tritonmem_kernels.cpu.lrua.heads import activate, split_fields
from tritonmem_kernels.cpu.run import (
    ForwardRun,
    Run,
    allocate,
    fill_memory,
    mode_at,
    save_checkpoint,
    weight_indices,
)
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.simd.access import load, matrix, store
from tritonmem_kernels.cpu.simd.contractions import add_weighted_slots
from tritonmem_kernels.cpu.simd.rows import copy, copy_rows, fill, fill_rows
from tritonmem_kernels.cpu.simd.sums import clear_sums, finish_sums, scratch_for_sums
from tritonmem_kernels.cpu.simd.tiles import count_tiles, load_tiles, store_tiles
from tritonmem_kernels.cpu.simd.vector import LANES, splat


def allocate_record(settings: LRUASettings, interface: Tensor, keep: bool) -> list[Tensor]:
    return allocate(settings.slots, settings.width, settings.heads, settings.heads, interface, keep)


class _Forward(NamedTuple):
    settings: LRUASettings
    run: Run
    given: tuple[Array, Array, Array]  # the state after its contents
    reads: Array
    final: tuple[Array, ...]  # its write weights and usage are kept up to date
    match: Match
    memories: Array  # [group,tiles,W,LANES]
    read_sums: Array


@device
def _update_usage(usage: Array, decay: float, read_weights: Array, write_weights: Array) -> None:
    for start in range(0, len(usage), LANES):
        used = splat(0.0)
        for head in range(len(read_weights)):
            used += load(read_weights[head], start) + load(write_weights[head], start)
        store(usage, start, load(usage, start) * decay + used)


@device
def _step(memory: _Forward, t: int, rows: slice) -> None:
    settings, run, match = memory.settings, memory.run, memory.match
    for b in range(rows.start, rows.stop):
        tiles, mode = memory.memories[b - rows.start], mode_at(run, t, b)
        before, after = weight_indices(run, t, mode)
        previous, weights = run.weights[before, b], run.weights[after, b]
        write_weights, usage, least = memory.final[2][b], memory.final[3][b], run.choices[t, b]
        if t == 0:
            load_tiles(tiles, run.contents[b])
            copy_rows(previous, memory.given[0][b])
            copy_rows(write_weights, memory.given[1][b])
            copy(usage, memory.given[2][b])
        save_checkpoint(run, t, b, tiles)
        if mode == RESET:
            fill_memory(tiles, settings.slots, 0.0)
            fill_rows(previous, 0.0)
            fill(usage, 0.0)
        find_least_used(least, usage, match.inverse_lengths)

        if mode == HOLD:
            copy_rows(weights, previous)
            fill(memory.reads[t, b], 0.0)
        else:
            controls, raw = run.controls[t % len(run.controls), b], run.interface[t, b]
            activate(settings, controls, raw)
            fields = split_fields(settings, controls)
            normalize_keys(match, fields.keys)
            for i in range(len(tiles)):
                lrua_write(
                    tiles[i],
                    write_weights,
                    tiles[i],
                    least,
                    previous,
                    i * LANES,
                    fields.values,
                    fields.gate,
                )
                cosines(match, i * LANES, tiles[i])
            for head in range(settings.heads):
                factor = fields.strength[head] if settings.key_strength else 1.0
                softmax(weights[head], match.similarity[head], factor)
            clear_sums(memory.read_sums)
            for i in range(len(tiles) - 1, -1, -1):  # the last tiles are still in the cache
                add_weighted_slots(memory.read_sums, weights, i * LANES, tiles[i])
            finish_sums(
                matrix(memory.reads[t, b], 0, settings.heads, settings.width),
                memory.read_sums,
                False,
            )
            _update_usage(usage, settings.decay, weights, write_weights)

        if t == len(run.interface) - 1:
            store_tiles(memory.final[0][b], tiles)
            copy_rows(memory.final[1][b], weights)


class Forward(ForwardRun):
    step = staticmethod(_step)

    def arguments(self, group: int) -> _Forward:
        slots, width, heads = self.settings[:3]
        return _Forward(
            self.settings,
            self.run,
            (self.state[1], self.state[2], self.state[3]),
            self.reads,
            self.final,
            scratch_for_match(heads, slots, width),
            Scratch(group, count_tiles(slots), width, LANES),
            scratch_for_sums(heads, slots, width),
        )
