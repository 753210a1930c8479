"""LRUA's fused step: two passes over the memory forward, and two backward."""

from typing import NamedTuple

from torch import Tensor

from tritonmem_kernels.contract import COSINE_EPS, HOLD, RESET, LRUASettings
from tritonmem_kernels.cpu.formulas.activations import (
    apply_sigmoid,
    apply_softplus,
    apply_tanh,
    sigmoid_backward,
    softplus_backward,
    tanh_backward,
)
from tritonmem_kernels.cpu.formulas.cosine import (
    cosines,
    cosines_backward,
    normalize_keys,
    normalize_keys_backward,
)
from tritonmem_kernels.cpu.formulas.lrua_write import (
    find_least_used,
    lrua_write,
    lrua_write_backward,
)
from tritonmem_kernels.cpu.formulas.softmax import softmax, softmax_backward
from tritonmem_kernels.cpu.run import (
    BackwardRun,
    ForwardRun,
    Run,
    allocate,
    fill_memory,
    load_checkpoint,
    mode_at,
    save_checkpoint,
    weight_indices,
)
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device, inlined
from tritonmem_kernels.cpu.simd.access import load, matrix, store
from tritonmem_kernels.cpu.simd.contractions import add_outer, add_projections, add_weighted_slots
from tritonmem_kernels.cpu.simd.rows import copy, copy_rows, fill, fill_rows
from tritonmem_kernels.cpu.simd.sums import (
    clear_sums,
    finish_sums,
    scratch_for_sums,
)
from tritonmem_kernels.cpu.simd.tiles import count_tiles, load_tiles, store_tiles
from tritonmem_kernels.cpu.simd.vector import LANES, splat


def allocate_record(settings: LRUASettings, interface: Tensor, keep: bool) -> list[Tensor]:
    return allocate(settings.slots, settings.width, settings.heads, settings.heads, interface, keep)


class _Fields(NamedTuple):
    keys: Array  # [H,W]
    values: Array  # [H,W]: the keys again, unless they are separate
    strength: Array  # [H], or empty
    gate: Array  # [H]


@inlined
def _starts(settings: LRUASettings) -> tuple[int, int]:
    """Where the strength and the gate start."""
    strength = settings.heads * settings.width * (1 + settings.separate_values)
    return strength, strength + settings.heads * settings.key_strength


@inlined
def _split_fields(settings: LRUASettings, row: Array) -> _Fields:
    (strength, gate), heads, width = _starts(settings), settings.heads, settings.width
    values = matrix(row, strength - heads * width, heads, width)
    return _Fields(matrix(row, 0, heads, width), values, row[strength:gate], row[gate:])


class _Addressing(NamedTuple):
    units: Array  # [H,W]
    similarity: Array  # [H,N]
    inverse_lengths: Array  # [N]


def _addressing(settings: LRUASettings) -> _Addressing:
    slots, width, heads = settings[:3]
    return _Addressing(Scratch(heads, width), Scratch(heads, slots), Scratch(slots))


class _Forward(NamedTuple):
    settings: LRUASettings
    run: Run
    given: tuple[Array, Array, Array]  # the state after its contents
    reads: Array
    final: tuple[Array, ...]  # its write weights and usage are kept up to date
    addressing: _Addressing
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
    settings, run, scratch = memory.settings, memory.run, memory.addressing
    strength, gate = _starts(settings)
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
        find_least_used(least, usage, scratch.inverse_lengths)

        if mode == HOLD:
            copy_rows(weights, previous)
            fill(memory.reads[t, b], 0.0)
        else:
            controls, raw = run.controls[t % len(run.controls), b], run.interface[t, b]
            apply_tanh(controls, raw, 0, strength)
            apply_softplus(controls, raw, strength, gate)
            apply_sigmoid(controls, raw, gate, len(raw))
            fields = _split_fields(settings, controls)
            normalize_keys(scratch.units, fields.keys, COSINE_EPS)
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
                cosines(
                    scratch.similarity,
                    scratch.inverse_lengths,
                    i * LANES,
                    tiles[i],
                    scratch.units,
                    COSINE_EPS,
                )
            for head in range(settings.heads):
                factor = fields.strength[head] if settings.key_strength else 1.0
                softmax(weights[head], scratch.similarity[head], factor)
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
            _addressing(self.settings),
            Scratch(group, count_tiles(slots), width, LANES),
            scratch_for_sums(heads, slots, width),
        )


class _Backward(NamedTuple):
    settings: LRUASettings
    run: Run
    grad_final: tuple[Array, ...]
    grad_reads: Array
    grad_interface: Array
    grad_state: tuple[Array, ...]  # those of the weights are kept up to date
    addressing: _Addressing
    segments: Array  # [group,segment_length,tiles,W,LANES]: the memory after each step
    grad_memories: Array  # [group,tiles,W,LANES]
    sums: Array  # [2·H,·,BLOCK]: for the keys and the values


@device
def _replay(memory: _Backward, start: int, stop: int, rows: slice) -> None:
    settings, run, unused = memory.settings, memory.run, memory.addressing.similarity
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
            fields, least = _split_fields(settings, run.controls[t, b]), run.choices[t, b]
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
    settings, run, scratch = memory.settings, memory.run, memory.addressing
    (strength, gate), heads = _starts(settings), settings.heads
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
                _split_fields(settings, controls),
                _split_fields(settings, grad_controls),
            )
            grad_reads = matrix(memory.grad_reads[t, b], 0, heads, settings.width)
            normalize_keys(scratch.units, fields.keys, COSINE_EPS)
            for i in range(len(tiles)):
                cosines(
                    scratch.similarity,
                    scratch.inverse_lengths,
                    i * LANES,
                    tiles[i],
                    scratch.units,
                    COSINE_EPS,
                )
                add_projections(grad_weights, i * LANES, grad_reads, tiles[i])
            for head in range(heads):
                factor = fields.strength[head] if settings.key_strength else 1.0
                grad_factor = softmax_backward(
                    grad_weights[head], weights[head], scratch.similarity[head], factor
                )
                if settings.key_strength:
                    grads.strength[head] = grad_factor
            clear_sums(memory.sums)
            for i in range(len(tiles) - 1, -1, -1):
                add_outer(grad_tiles[i], grad_tiles[i], weights, i * LANES, grad_reads)
                cosines_backward(
                    grad_tiles[i],
                    key_sums,
                    grad_weights,
                    scratch.similarity,
                    scratch.inverse_lengths,
                    i * LANES,
                    tiles[i],
                    scratch.units,
                )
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
            normalize_keys_backward(grads.keys, key_sums, fields.keys, scratch.units, COSINE_EPS)
            finish_sums(grads.values, value_sums, True)  # these may be the keys
            tanh_backward(grad_controls, controls, 0, strength)
            softplus_backward(grad_controls, run.interface[t, b], strength, gate)
            sigmoid_backward(grad_controls, controls, gate, len(controls))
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
            _addressing(self.settings),
            Scratch(group, self.longest_segment, count_tiles(slots), width, LANES),
            Scratch(group, count_tiles(slots), width, LANES),
            scratch_for_sums(2 * heads, slots, width),
        )
