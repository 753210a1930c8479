"""LRUA's step backward: one pass to the read weights, and one to all the rest."""

from typing import NamedTuple

from tritonmem_kernels.contract import HOLD, RESET, LRUASettings
from tritonmem_kernels.cpu.formulas.cosine import (
    Match,
    cosines,
    cosines_backward,
    normalize_keys,
    normalize_keys_backward,
    scratch_for_match,
)
from tritonmem_kernels.cpu.formulas.lrua_write import lrua_write, lrua_write_backward
from tritonmem_kernels.cpu.formulas.softmax import softmax_backward
from tritonmem_kernels.cpu.lrua.heads import activate_backward, split_fields
from tritonmem_kernels.cpu.run import (
    BackwardRun,
    Run,
    fill_memory,
    load_checkpoint,
    mode_at,
    weight_indices,
)
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.simd.access import matrix
from tritonmem_kernels.cpu.simd.contractions import add_outer, add_projections
from tritonmem_kernels.cpu.simd.rows import copy_rows, fill, fill_rows
from tritonmem_kernels.cpu.simd.sums import clear_sums, finish_sums, scratch_for_sums
from tritonmem_kernels.cpu.simd.tiles import count_tiles, load_tiles, store_tiles
from tritonmem_kernels.cpu.simd.vector import LANES


class _Backward(NamedTuple):
    settings: LRUASettings
    run: Run
    grad_final: tuple[Array, ...]
    grad_reads: Array
    grad_interface: Array
    grad_state: tuple[Array, ...]  # those of the weights are kept up to date
    match: Match
    segments: Array  # [group,segment_length,tiles,W,LANES]: the memory after each step
    grad_memories: Array  # [group,tiles,W,LANES]
    sums: Array  # [2·H,·,BLOCK]: for the keys and the values


@device
def _replay(memory: _Backward, start: int, stop: int, rows: slice) -> None:
    settings, run, unused = memory.settings, memory.run, memory.match.similarity
    for b in range(rows.start, rows.stop):
        segment = memory.segments[b - rows.start]
        source = segment[0]
        load_checkpoint(run, start, b, source)
        for t in range(start, stop):
            tiles, mode = segment[t - start], mode_at(run, t, b)
            if mode == HOLD:
                break
            if mode == RESET:
                fill_memory(tiles, settings.slots, 0.0)
                source = tiles
            fields, least = split_fields(settings, run.controls[t, b]), run.choices[t, b]
            previous = run.weights[weight_indices(run, t, mode)[0], b]
            for i in range(len(tiles)):
                lrua_write(
                    tiles[i],
                    unused,
                    source[i],
                    least,
                    previous,
                    i * LANES,
                    fields.values,
                    fields.gate,
                )
            source = tiles


@device
def _step_backward(memory: _Backward, t: int, rows: slice) -> None:
    settings, run, match = memory.settings, memory.run, memory.match
    heads = settings.heads
    key_sums, value_sums = memory.sums[:heads], memory.sums[heads:]
    for b in range(rows.start, rows.stop):
        member, mode = b - rows.start, mode_at(run, t, b)
        grad_tiles, grad_controls = memory.grad_memories[member], memory.grad_interface[t, b]
        grad_weights, grad_write_weights = memory.grad_state[1][b], memory.grad_state[2][b]
        if t == len(run.interface) - 1:
            load_tiles(grad_tiles, memory.grad_final[0][b])
            copy_rows(grad_weights, memory.grad_final[1][b])
            copy_rows(grad_write_weights, memory.grad_final[2][b])

        fill(grad_controls, 0.0)
        if mode != HOLD:
            before, after = weight_indices(run, t, mode)
            previous, weights = run.weights[before, b], run.weights[after, b]
            tiles, controls = memory.segments[member, t % run.segment_length], run.controls[t, b]
            fields, grads = (
                split_fields(settings, controls),
                split_fields(settings, grad_controls),
            )
            grad_reads = matrix(memory.grad_reads[t, b], 0, heads, settings.width)
            normalize_keys(match, fields.keys)
            for i in range(len(tiles)):
                cosines(match, i * LANES, tiles[i])
                add_projections(grad_weights, i * LANES, grad_reads, tiles[i])
            for head in range(heads):
                factor = fields.strength[head] if settings.key_strength else 1.0
                grad_factor = softmax_backward(
                    grad_weights[head], weights[head], match.similarity[head], factor
                )
                if settings.key_strength:
                    grads.strength[head] = grad_factor
            clear_sums(memory.sums)
            for i in range(len(tiles) - 1, -1, -1):
                add_outer(grad_tiles[i], grad_tiles[i], weights, i * LANES, grad_reads)
                cosines_backward(grad_tiles[i], key_sums, grad_weights, match, i * LANES, tiles[i])
                lrua_write_backward(
                    grad_tiles[i],
                    grad_weights,
                    value_sums,
                    grads.gate,
                    grad_write_weights,
                    run.choices[t, b],
                    previous,
                    i * LANES,
                    fields.values,
                    fields.gate,
                )
            fill_rows(grad_write_weights, 0.0)
            normalize_keys_backward(grads.keys, key_sums, match, fields.keys)
            finish_sums(grads.values, value_sums, True)  # these may be the keys
            activate_backward(settings, grad_controls, controls, run.interface[t, b])
        if mode == RESET:
            fill_memory(grad_tiles, settings.slots, 0.0)
            fill_rows(grad_weights, 0.0)

        if t == 0:
            store_tiles(memory.grad_state[0][b], grad_tiles)


class Backward(BackwardRun):
    step, replay = staticmethod(_step_backward), staticmethod(_replay)

    def arguments(self, group: int) -> _Backward:
        slots, width, heads = self.settings[:3]
        return _Backward(
            self.settings,
            self.run,
            self.grad_final,
            self.grad_reads,
            self.grad_interface,
            self.grad_state,
            scratch_for_match(heads, slots, width),
            Scratch(group, self.longest_segment, count_tiles(slots), width, LANES),
            Scratch(group, count_tiles(slots), width, LANES),
            scratch_for_sums(2 * heads, slots, width),
        )
