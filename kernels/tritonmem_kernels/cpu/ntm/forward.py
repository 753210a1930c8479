"""The NTM's step: one pass over the memory to address it, and one to read and write."""

from typing import NamedTuple

from torch import Tensor

from tritonmem_kernels.contract import HOLD, NTM_INITIAL_CONTENTS, RESET, NTMSettings
from tritonmem_kernels.cpu.formulas.cosine import Match, cosines, normalize_keys, scratch_for_match
from tritonmem_kernels.cpu.formulas.erase_add import erase_add
from tritonmem_kernels.cpu.ntm.heads import (
    Stages,
    activate,
    address,
    scratch_for_stages,
    split_fields,
)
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
from tritonmem_kernels.cpu.simd.access import matrix
from tritonmem_kernels.cpu.simd.contractions import add_weighted_slots
from tritonmem_kernels.cpu.simd.rows import copy_rows, fill, fill_rows
from tritonmem_kernels.cpu.simd.sums import clear_sums, finish_sums, scratch_for_sums
from tritonmem_kernels.cpu.simd.tiles import count_tiles, load_tiles, store_tiles
from tritonmem_kernels.cpu.simd.vector import LANES


def allocate_record(settings: NTMSettings, interface: Tensor, keep: bool) -> list[Tensor]:
    heads = settings.read_heads + settings.write_heads
    return allocate(settings.slots, settings.width, heads, 0, interface, keep)


class _Forward(NamedTuple):
    settings: NTMSettings
    run: Run
    given_weights: tuple[Array, Array]
    reads: Array
    final: tuple[Array, ...]
    match: Match
    stages: Stages
    memories: Array  # [group,tiles,W,LANES]
    read_sums: Array


@device
def _step(memory: _Forward, t: int, rows: slice) -> None:
    settings, run, match = memory.settings, memory.run, memory.match
    slots, width, read_heads = settings.slots, settings.width, settings.read_heads
    for b in range(rows.start, rows.stop):
        tiles, mode = memory.memories[b - rows.start], mode_at(run, t, b)
        before, after = weight_indices(run, t, mode)
        previous, weights = run.weights[before, b], run.weights[after, b]
        if t == 0:
            load_tiles(tiles, run.contents[b])
            copy_rows(previous[:read_heads], memory.given_weights[0][b])
            copy_rows(previous[read_heads:], memory.given_weights[1][b])
        save_checkpoint(run, t, b, tiles)
        if mode == RESET:
            fill_memory(tiles, slots, NTM_INITIAL_CONTENTS)
            fill_rows(previous, 0.0)
            for head in range(len(previous)):
                previous[head, 0] = 1

        if mode == HOLD:
            copy_rows(weights, previous)
            fill(memory.reads[t, b], 0.0)
        else:
            controls = run.controls[t % len(run.controls), b]
            activate(settings, controls, run.interface[t, b])
            fields = split_fields(settings, controls)
            normalize_keys(match, fields.keys)
            for i in range(len(tiles)):
                cosines(match, i * LANES, tiles[i])
            address(weights, previous, match.similarity, fields, memory.stages)
            clear_sums(memory.read_sums)
            for i in range(len(tiles)):
                add_weighted_slots(memory.read_sums, weights, i * LANES, tiles[i])
                erase_add(
                    tiles[i], tiles[i], weights[read_heads:], i * LANES, fields.erase, fields.add
                )
            finish_sums(matrix(memory.reads[t, b], 0, read_heads, width), memory.read_sums, False)

        if t == len(run.interface) - 1:
            store_tiles(memory.final[0][b], tiles)
            copy_rows(memory.final[1][b], weights[:read_heads])
            copy_rows(memory.final[2][b], weights[read_heads:])


class Forward(ForwardRun):
    step = staticmethod(_step)

    def arguments(self, group: int) -> _Forward:
        settings = self.settings
        return _Forward(
            settings,
            self.run,
            (self.state[1], self.state[2]),
            self.reads,
            self.final,
            scratch_for_match(
                settings.read_heads + settings.write_heads, settings.slots, settings.width
            ),
            scratch_for_stages(settings),
            Scratch(group, count_tiles(settings.slots), settings.width, LANES),
            scratch_for_sums(settings.read_heads, settings.slots, settings.width),
        )
