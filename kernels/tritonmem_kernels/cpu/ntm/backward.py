"""The NTM's step backward: one pass to the weights, and one to the keys and the memory."""

from typing import NamedTuple

from tritonmem_kernels.contract import HOLD, NTM_INITIAL_CONTENTS, RESET, NTMSettings
from tritonmem_kernels.cpu.formulas.cosine import (
    Match,
    cosines,
    cosines_backward,
    normalize_keys,
    normalize_keys_backward,
    scratch_for_match,
)
from tritonmem_kernels.cpu.formulas.erase_add import erase_add, erase_add_backward
from tritonmem_kernels.cpu.ntm.heads import (
    Stages,
    activate_backward,
    address_backward,
    scratch_for_stages,
    split_fields,
)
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
from tritonmem_kernels.cpu.simd.vector import BLOCK, LANES


class _Backward(NamedTuple):
    settings: NTMSettings
    run: Run
    grad_final: tuple[Array, ...]
    grad_reads: Array
    grad_interface: Array
    grad_state: tuple[Array, ...]
    match: Match
    stages: Stages
    segments: Array  # [group,segment_length,tiles,W,LANES]: the memory before each step
    grad_memories: Array  # [group,tiles,W,LANES]
    grad_weights: Array  # [group,H,N]
    grad_similarity: Array  # [H,N]
    sums: Array  # [H + 2·write_heads,·,BLOCK]: for the keys, erase and add
    erase_stages: Array


@device
def _replay(memory: _Backward, start: int, stop: int, rows: slice) -> None:
    settings, run = memory.settings, memory.run
    for b in range(rows.start, rows.stop):
        segment = memory.segments[b - rows.start]
        load_checkpoint(run, start, b, segment[0])
        for t in range(start, stop):
            tiles, mode = segment[t - start], mode_at(run, t, b)
            if mode == RESET:
                fill_memory(tiles, settings.slots, NTM_INITIAL_CONTENTS)
            if t + 1 == stop or mode == HOLD:
                break
            fields = split_fields(settings, run.controls[t, b])
            weights, written = run.weights[t + 1, b][settings.read_heads :], segment[t + 1 - start]
            for i in range(len(tiles)):
                erase_add(written[i], tiles[i], weights, i * LANES, fields.erase, fields.add)


@device
def _step_backward(memory: _Backward, t: int, rows: slice) -> None:
    settings, run, match = memory.settings, memory.run, memory.match
    read_heads, heads = settings.read_heads, settings.read_heads + settings.write_heads
    key_sums, write_sums = memory.sums[:heads], memory.sums[heads:]
    erase_sums, add_sums = write_sums[: settings.write_heads], write_sums[settings.write_heads :]
    for b in range(rows.start, rows.stop):
        member, mode = b - rows.start, mode_at(run, t, b)
        grad_tiles, grad_weights = memory.grad_memories[member], memory.grad_weights[member]
        grad_controls = memory.grad_interface[t, b]
        if t == len(run.interface) - 1:
            load_tiles(grad_tiles, memory.grad_final[0][b])
            copy_rows(grad_weights[:read_heads], memory.grad_final[1][b])
            copy_rows(grad_weights[read_heads:], memory.grad_final[2][b])

        if mode == HOLD:
            fill(grad_controls, 0.0)
        else:
            before, after = weight_indices(run, t, mode)
            previous, weights = run.weights[before, b], run.weights[after, b]
            tiles = memory.segments[member, t % run.segment_length]
            fields = split_fields(settings, run.controls[t, b])
            grads = split_fields(settings, grad_controls)
            grad_reads = matrix(memory.grad_reads[t, b], 0, read_heads, settings.width)
            normalize_keys(match, fields.keys)
            clear_sums(memory.sums)
            for i in range(len(tiles)):
                cosines(match, i * LANES, tiles[i])
                add_projections(grad_weights[:read_heads], i * LANES, grad_reads, tiles[i])
                erase_add_backward(
                    grad_tiles[i],
                    grad_weights[read_heads:],
                    erase_sums,
                    add_sums,
                    tiles[i],
                    weights[read_heads:],
                    i * LANES,
                    fields.erase,
                    fields.add,
                    memory.erase_stages,
                )
            address_backward(
                grad_weights,
                memory.grad_similarity,
                grads,
                weights,
                previous,
                match.similarity,
                fields,
                memory.stages,
            )
            for i in range(len(tiles) - 1, -1, -1):  # the last tiles are still in the cache
                add_outer(grad_tiles[i], grad_tiles[i], weights, i * LANES, grad_reads)
                cosines_backward(
                    grad_tiles[i], key_sums, memory.grad_similarity, match, i * LANES, tiles[i]
                )
            normalize_keys_backward(grads.keys, key_sums, match, fields.keys)
            finish_sums(grads.erase, erase_sums, False)
            finish_sums(grads.add, add_sums, False)
            activate_backward(settings, grad_controls, run.controls[t, b], run.interface[t, b])
        if mode == RESET:
            fill_memory(grad_tiles, settings.slots, 0.0)
            fill_rows(grad_weights, 0.0)

        if t == 0:
            store_tiles(memory.grad_state[0][b], grad_tiles)
            copy_rows(memory.grad_state[1][b], grad_weights[:read_heads])
            copy_rows(memory.grad_state[2][b], grad_weights[read_heads:])


class Backward(BackwardRun):
    step, replay = staticmethod(_step_backward), staticmethod(_replay)

    def arguments(self, group: int) -> _Backward:
        slots, width, read_heads, write_heads, _ = self.settings
        heads, tiles = read_heads + write_heads, count_tiles(slots)
        return _Backward(
            self.settings,
            self.run,
            self.grad_final,
            self.grad_reads,
            self.grad_interface,
            self.grad_state,
            scratch_for_match(heads, slots, width),
            scratch_for_stages(self.settings),
            Scratch(group, self.longest_segment, tiles, width, LANES),
            Scratch(group, tiles, width, LANES),
            Scratch(group, heads, slots),
            Scratch(heads, slots),
            scratch_for_sums(heads + 2 * write_heads, slots, width),
            Scratch(write_heads - 1, BLOCK, LANES),
        )
