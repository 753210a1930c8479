"""The least-used slots, and LRUA's write to one tile."""

import math

from tritonmem_kernels.cpu.runtime.jit import Array, Vector, device, inlined
from tritonmem_kernels.cpu.simd.access import load, load_or, store
from tritonmem_kernels.cpu.simd.tiles import add_outer, add_weighted_slots, copy_tile, project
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
def _write_weights(read_weights: Array, gate: float, least: int, start: int) -> Vector:
    return load(read_weights, start) * gate + _one_hot(least, start) * (1 - gate)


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
    for head in range(len(least)):
        weights = _write_weights(read_weights[head], gate[head], least[head], start)
        store(write_weights[head], start, weights)
        add_outer(target, source, weights, values[head])
        source = target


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

    Adds to the partial gradient of the values and to `grad_gate`.
    """
    for head in range(len(least)):
        weights = _write_weights(read_weights[head], gate[head], least[head], start)
        add_weighted_slots(value_sums[head], grad_tile, weights)
        grad = load(grad_write_weights[head], start) + project(grad_tile, values[head])
        store(grad_read_weights[head], start, grad * gate[head])
        difference = load(read_weights[head], start) - _one_hot(least[head], start)
        grad_gate[head] += total(grad * difference)
    _clear_slot(grad_tile, least[0] - start)
