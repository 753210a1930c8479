"""The NTM's step backward: one pass to the weights, and one to the keys and the memory."""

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
from tritonmem_kernels.cpu.formulas.erase_add import erase_add, erase_add_backward
from tritonmem_kernels.cpu.interface import activate_backward
from tritonmem_kernels.cpu.memories.ntm.heads import (
    Stages,
    address_backward,
    previous_weights,
    scratch_for_stages,
    split_controls,
)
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
from tritonmem_kernels.cpu.simd.vector import BLOCK, LANES


class _Own(NamedTuple):
    match: Match
    stages: Stages
    previous: Array  # [H,N]
    grad_weights: Array  # [rows,H,N]
    grad_similarity: Array  # [H,N]
    sums: Array  # [H + 2·write_heads,·,BLOCK]: for the keys, erase and add
    erase_stages: Array


@device
def _replay(arrays: Back, last: int, b: int) -> None:
    """Fill the segment with the memory before each of its steps."""
    shared, settings = arrays.shared, arrays.shared.settings
    segment, first = row_of(arrays.segments.contents, b), last - last % shared.segment_length
    load_checkpoint(
        shared, shared.checkpoints.contents, shared.given.contents, first, b, segment[0]
    )
    for t in range(first, last + 1):
        tiles, mode = segment[t - first], mode_at(shared, t, b)
        if mode == RESET:
            fill_memory(tiles, settings.slots, shared.initial.contents[0])
        if t == last or mode == HOLD:
            break
        controls = split_controls(shared.fields, shared.record.controls[t, b])
        weights, written = (
            shared.record.weights[t, b][settings.read_heads :],
            segment[t + 1 - first],
        )
        for i in range(len(tiles)):
            erase_add(written[i], tiles[i], weights, i * LANES, controls.erase, controls.add)


@device
def _step_backward(arrays: Back, t: int, b: int) -> None:
    shared, own, match = arrays.shared, arrays.own, arrays.own.match
    settings, record, mode = shared.settings, shared.record, mode_at(shared, t, b)
    readers, writers = settings.read_heads, settings.write_heads
    key_sums, write_sums = own.sums[: readers + writers], own.sums[readers + writers :]
    erase_sums, add_sums = write_sums[:writers], write_sums[writers:]
    grad_tiles, grad_weights = row_of(arrays.grad_tiles.contents, b), row_of(own.grad_weights, b)
    grad_row = arrays.grad_interface[t, b]
    if ends_segment(shared, t):
        _replay(arrays, t, b)
    if is_last(shared, t):
        load_tiles(grad_tiles, arrays.grad_final.contents[b])
        copy_rows(grad_weights[:readers], arrays.grad_final.read_weights[b])
        copy_rows(grad_weights[readers:], arrays.grad_final.write_weights[b])

    if mode == HOLD:
        fill(grad_row, 0.0)
    else:
        if len(arrays.grad_traced.weights):
            add_rows(grad_weights, arrays.grad_traced.weights[t, b])
        previous, weights = previous_weights(shared, t, b, mode, own.previous), record.weights[t, b]
        tiles = row_of(arrays.segments.contents, b)[t % shared.segment_length]
        controls = split_controls(shared.fields, record.controls[t, b])
        grads = split_controls(shared.fields, grad_row)
        grad_reads = matrix(shared.reads[t, b], 0, readers, settings.width)
        normalize_keys(match, controls.keys)
        clear_sums(own.sums)
        for i in range(len(tiles)):
            cosines(match, i * LANES, tiles[i])
            add_projections(grad_weights[:readers], i * LANES, grad_reads, tiles[i])
            erase_add_backward(
                grad_tiles[i],
                grad_weights[readers:],
                erase_sums,
                add_sums,
                tiles[i],
                weights[readers:],
                i * LANES,
                controls.erase,
                controls.add,
                own.erase_stages,
            )
        address_backward(
            grad_weights,
            own.grad_similarity,
            grads,
            weights,
            previous,
            match.similarity,
            controls,
            own.stages,
        )
        for i in range(len(tiles) - 1, -1, -1):  # the last tiles are still in the cache
            add_outer(grad_tiles[i], grad_tiles[i], weights, i * LANES, grad_reads)
            cosines_backward(
                grad_tiles[i], key_sums, own.grad_similarity, match, i * LANES, tiles[i]
            )
        normalize_keys_backward(grads.keys, key_sums, match, controls.keys)
        finish_sums(grads.erase, erase_sums, False)
        finish_sums(grads.add, add_sums, False)
        activate_backward(shared.fields, grad_row, record.controls[t, b], shared.interface[t, b])
    if mode == RESET:
        fill_memory(grad_tiles, settings.slots, 0.0)
        fill_rows(grad_weights, 0.0)

    if t == 0:
        store_tiles(arrays.grad_state.contents[b], grad_tiles)
        copy_rows(arrays.grad_state.read_weights[b], grad_weights[:readers])
        copy_rows(arrays.grad_state.write_weights[b], grad_weights[readers:])


class Backward(BackwardRun):
    step = staticmethod(_step_backward)

    def own(self, for_rows: ForRows) -> _Own:
        slots, width, readers, writers, _ = self.settings
        heads = readers + writers
        return _Own(
            scratch_for_match(heads, slots, width),
            scratch_for_stages(self.settings),
            Scratch(heads, slots),
            for_rows(heads, slots),
            Scratch(heads, slots),
            scratch_for_sums(heads + 2 * writers, slots, width),
            Scratch(writers - 1, BLOCK, LANES),
        )
