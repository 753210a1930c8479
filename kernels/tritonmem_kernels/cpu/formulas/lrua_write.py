"""The least-used slots, and LRUA's write to one tile."""

import math

from tritonmem_kernels.cpu.runtime.jit import Array, Vector, device, inlined
from tritonmem_kernels.cpu.simd.access import load, load_or, store
from tritonmem_kernels.cpu.simd.contractions import add_outer, add_projections, add_weighted_slots
from tritonmem_kernels.cpu.simd.tiles import copy_tile
from tritonmem_kernels.cpu.simd.vector import LANES, counting_from, smallest, splat, total, where

_LARGEST_FLOAT = (2 - 2.0**-23) * 2.0**127


@device
def find_least_used(least: Array, usage: Array, candidates: Array) -> None:
    """Fill the integers `least [H]`, least first; a tie goes to the lower slot, and NaN last."""
    for start in range(0, len(usage), LANES):
        used = load(usage, start)
        store(candidates, start, where(used < _LARGEST_FLOAT, used, _LARGEST_FLOAT))
    for head in range(len(least)):
        lowest, slots = splat(math.inf), splat(0.0)  # float32 counts slots exactly
        for start in range(0, len(usage), LANES):
            used = load_or(candidates, start, math.inf)
            slots = where(used < lowest, counting_from(start), slots)
            lowest = where(used < lowest, used, lowest)
        least[head] = int(smallest(where(lowest == smallest(lowest), slots, math.inf)))
        candidates[least[head]] = math.inf


@inlined
def _one_hot(slot: int, start: int) -> Vector:
    return where(counting_from(start) == slot, 1.0, 0.0)


@inlined
def _fill_write_weights(
    write_weights: Array, least: Array, read_weights: Array, start: int, gate: Array
) -> None:
    for head in range(len(least)):
        fresh = _one_hot(least[head], start) * (1 - gate[head])
        store(write_weights[head], start, load(read_weights[head], start) * gate[head] + fresh)


@inlined
def _clear_slot(tile: Array, lane: int) -> None:
    if 0 <= lane < LANES:
        for w in range(len(tile)):
            tile[w, lane] = 0


@device
def lrua_write(
    target: Array,
    write_weights: Array,
    source: Array,
    least: Array,
    read_weights: Array,
    start: int,
    values: Array,
    gate: Array,
) -> None:
    """`target` may be `source`. Fills the tile's part of `write_weights [H,N]`."""
    if 0 <= least[0] - start < LANES:
        copy_tile(target, source)
        _clear_slot(target, least[0] - start)
        source = target
    _fill_write_weights(write_weights, least, read_weights, start, gate)
    add_outer(target, source, write_weights, start, values)


@device
def lrua_write_backward(
    grad_tile: Array,
    grad_read_weights: Array,
    value_sums: Array,
    grad_gate: Array,
    grad_write_weights: Array,
    least: Array,
    read_weights: Array,
    start: int,
    values: Array,
    gate: Array,
) -> None:
    """Turn the new tile's gradient into the old one's, and fill that of the read weights.

    Adds to the partial gradient of the values and to `grad_gate`; uses up `grad_write_weights`.
    """
    # The gradient's place is free until the end, so the write weights are rebuilt there.
    _fill_write_weights(grad_read_weights, least, read_weights, start, gate)
    add_weighted_slots(value_sums, grad_read_weights, start, grad_tile)
    add_projections(grad_write_weights, start, values, grad_tile)
    for head in range(len(least)):
        grad = load(grad_write_weights[head], start)
        store(grad_read_weights[head], start, grad * gate[head])
        difference = load(read_weights[head], start) - _one_hot(least[head], start)
        grad_gate[head] += total(grad * difference)
    _clear_slot(grad_tile, least[0] - start)
