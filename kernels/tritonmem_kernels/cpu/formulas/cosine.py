"""Cosine similarity between keys and a tile's slots."""

import math

from tritonmem_kernels.cpu.runtime.jit import Array, Vector, device, inlined
from tritonmem_kernels.cpu.simd.access import get, load, put, store
from tritonmem_kernels.cpu.simd.contractions import add_outer, add_projections, add_weighted_slots
from tritonmem_kernels.cpu.simd.rows import inner
from tritonmem_kernels.cpu.simd.sums import (
    finish_sums,
)
from tritonmem_kernels.cpu.simd.vector import LANES, splat, sqrt


@inlined
def _length(key: Array, eps: float) -> float:
    return math.sqrt(inner(key, key) + eps * eps)


@device
def normalize_keys(units: Array, keys: Array, eps: float) -> None:
    for head in range(len(keys)):
        length = _length(keys[head], eps)
        for start in range(0, keys.shape[1], LANES):
            store(units[head], start, load(keys[head], start) / length)


@device
def normalize_keys_backward(
    grad_keys: Array, sums: Array, keys: Array, units: Array, eps: float
) -> None:
    """`sums` holds the unit keys' gradient g, of which a key gets (g − u (u·g)) / |key|."""
    finish_sums(grad_keys, sums, False)
    for head in range(len(keys)):
        grad, unit = grad_keys[head], units[head]
        along, length = inner(grad, unit), _length(keys[head], eps)
        for start in range(0, len(grad), LANES):
            store(grad, start, (load(grad, start) - load(unit, start) * along) / length)


@inlined
def _inverse_lengths(tile: Array, eps: float) -> Vector:
    squares = splat(eps * eps)
    for w in range(len(tile)):
        slots = get(tile, w)
        squares += slots * slots
    return 1.0 / sqrt(squares)


@device
def cosines(
    similarity: Array, inverse_lengths: Array, start: int, tile: Array, units: Array, eps: float
) -> None:
    """Fill the tile's part, from `start`, of `similarity [H,N]` and `inverse_lengths [N]`."""
    inverse = _inverse_lengths(tile, eps)
    store(inverse_lengths, start, inverse)
    for head in range(len(units)):
        store(similarity[head], start, splat(0.0))
    add_projections(similarity, start, units, tile)
    for head in range(len(units)):
        store(similarity[head], start, load(similarity[head], start) * inverse)


@device
def cosines_backward(
    grad_tile: Array,
    unit_sums: Array,
    grad: Array,
    similarity: Array,
    inverse_lengths: Array,
    start: int,
    tile: Array,
    units: Array,
) -> None:
    """Add to `grad_tile` and to the partial gradient of the unit keys, using up `grad`.

    A slot m gets Σ_h grad · (u − m · cosine / |m|) / |m|, and a unit key u gets Σ_n grad · m / |m|.
    """
    inverse, along = load(inverse_lengths, start), splat(0.0)
    for head in range(len(units)):
        scaled = load(grad[head], start) * inverse
        along += scaled * load(similarity[head], start)
        store(grad[head], start, scaled)
    add_weighted_slots(unit_sums, grad, start, tile)
    add_outer(grad_tile, grad_tile, grad, start, units)
    along *= inverse
    for w in range(len(tile)):
        put(grad_tile, w, get(grad_tile, w) - get(tile, w) * along)
