"""LRUA's step backward: one pass to the read weights, and one to all the rest."""

from typing import NamedTuple

from tritonmem_kernels.contract import HOLD, RESET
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
from tritonmem_kernels.cpu.interface import activate_backward
from tritonmem_kernels.cpu.memories.lrua.heads import previous_weights, split_controls
from tritonmem_kernels.cpu.runs import (
    Back,
    BackwardRun,
    ForRows,
    ends_segment,
    fill_memory,
    is_last,
    load_checkpoint,
    mode_at,
    row_of,
)
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.simd.access import matrix
from tritonmem_kernels.cpu.simd.contractions import add_outer, add_projections
from tritonmem_kernels.cpu.simd.rows import add_rows, copy_rows, fill, fill_rows
from tritonmem_kernels.cpu.simd.sums import clear_sums, finish_sums, scratch_for_sums
from tritonmem_kernels.cpu.simd.tiles import load_tiles, store_tiles
from tritonmem_kernels.cpu.simd.vector import LANES


class _Own(NamedTuple):
    match: Match
    previous: Array  # [H,N]
    sums: Array  # [2·H,·,BLOCK]: for the keys and the values


@device
def _replay(arrays: Back, last: int, b: int) -> None:
    """Fill the segment with the memory after each of its steps."""
    shared, unused = arrays.shared, arrays.own.match.similarity
    segment, first = row_of(arrays.segments.contents, b), last - last % shared.segment_length
    source = segment[0]
    load_checkpoint(shared, shared.checkpoints.contents, shared.given.contents, first, b, source)
    for t in range(first, last + 1):
        tiles, mode = segment[t - first], mode_at(shared, t, b)
        if mode == HOLD:
            break
        if mode == RESET:
            fill_memory(tiles, shared.settings.slots, shared.initial.contents[0])
            source = tiles
        _, values, _, gate = split_controls(shared.fields, shared.record.controls[t, b])
        previous = previous_weights(shared, t, b, mode, arrays.own.previous)
        least = shared.record.least_used[t, b]
        for i in range(len(tiles)):
            lrua_write(tiles[i], unused, source[i], least, previous, i * LANES, values, gate)
        source = tiles


@device
def _step_backward(arrays: Back, t: int, b: int) -> None:
    """The gradients of the given weights are kept up to date."""
    shared, grad_state, (match, scratch, sums) = arrays.shared, arrays.grad_state, arrays.own
    settings, record, mode = shared.settings, shared.record, mode_at(shared, t, b)
    key_sums, value_sums = sums[: settings.heads], sums[settings.heads :]
    grad_tiles, grad_row = row_of(arrays.grad_tiles.contents, b), arrays.grad_interface[t, b]
    grad_weights, grad_written = grad_state.read_weights[b], grad_state.write_weights[b]
    if ends_segment(shared, t):
        _replay(arrays, t, b)
    if is_last(shared, t):
        load_tiles(grad_tiles, arrays.grad_final.contents[b])
        copy_rows(grad_weights, arrays.grad_final.read_weights[b])
        copy_rows(grad_written, arrays.grad_final.write_weights[b])

    fill(grad_row, 0.0)
    if mode != HOLD:
        if len(arrays.grad_traced.read_weights):
            add_rows(grad_weights, arrays.grad_traced.read_weights[t, b])
            add_rows(grad_written, arrays.grad_traced.write_weights[t, b])
        previous, weights = previous_weights(shared, t, b, mode, scratch), record.read_weights[t, b]
        tiles = row_of(arrays.segments.contents, b)[t % shared.segment_length]
        keys, values, strength, gate = split_controls(shared.fields, record.controls[t, b])
        grads = split_controls(shared.fields, grad_row)
        grad_reads = matrix(shared.reads[t, b], 0, settings.heads, settings.width)
        normalize_keys(match, keys)
        for i in range(len(tiles)):
            cosines(match, i * LANES, tiles[i])
            add_projections(grad_weights, i * LANES, grad_reads, tiles[i])
        for head in range(settings.heads):
            factor = strength[head] if len(strength) else 1.0
            grad_factor = softmax_backward(
                grad_weights[head], weights[head], match.similarity[head], factor
            )
            if len(strength):
                grads.strength[head] = grad_factor
        clear_sums(sums)
        for i in range(len(tiles) - 1, -1, -1):
            add_outer(grad_tiles[i], grad_tiles[i], weights, i * LANES, grad_reads)
            cosines_backward(grad_tiles[i], key_sums, grad_weights, match, i * LANES, tiles[i])
            lrua_write_backward(
                grad_tiles[i],
                grad_weights,
                value_sums,
                grads.gate,
                grad_written,
                record.least_used[t, b],
                previous,
                i * LANES,
                values,
                gate,
            )
        fill_rows(grad_written, 0.0)
        normalize_keys_backward(grads.keys, key_sums, match, keys)
        finish_sums(grads.values, value_sums, True)  # these may be the keys
        activate_backward(shared.fields, grad_row, record.controls[t, b], shared.interface[t, b])
    if mode == RESET:
        fill_memory(grad_tiles, settings.slots, 0.0)
        fill_rows(grad_weights, 0.0)

    if t == 0:
        store_tiles(grad_state.contents[b], grad_tiles)


class Backward(BackwardRun):
    step = staticmethod(_step_backward)

    def own(self, for_rows: ForRows) -> _Own:
        slots, width, heads = self.settings[:3]
        sums = scratch_for_sums(2 * heads, slots, width)
        return _Own(scratch_for_match(heads, slots, width), Scratch(heads, slots), sums)
