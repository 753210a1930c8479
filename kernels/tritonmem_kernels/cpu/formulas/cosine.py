"""Cosine similarity between keys and a tile's slots."""

import math
from typing import NamedTuple

from tritonmem_kernels.contract import COSINE_EPS
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device, inlined
from tritonmem_kernels.cpu.simd.access import get, load, put, store
from tritonmem_kernels.cpu.simd.contractions import add_outer, add_projections, add_weighted_slots
from tritonmem_kernels.cpu.simd.rows import inner
from tritonmem_kernels.cpu.simd.sums import finish_sums
from tritonmem_kernels.cpu.simd.tiles import look_ahead
from tritonmem_kernels.cpu.simd.vector import LANES, splat, sqrt


class Match(NamedTuple):
    """Scratch that holds one batch row's keys against its slots."""

    eps: float
    units: Array  # [H,W]: the keys over their lengths
    similarity: Array  # [H,N]
    inverse_lengths: Array  # [N]: of the slots


def scratch_for_match(heads: int, slots: int, width: int, eps: float = COSINE_EPS) -> Match:
    return Match(eps, Scratch(heads, width), Scratch(heads, slots), Scratch(slots))


@inlined
def _length(key: Array, eps: float) -> float:
    return math.sqrt(inner(key, key) + eps * eps)


@device
def normalize_keys(match: Match, keys: Array) -> None:
    for head in range(len(keys)):
        length = _length(keys[head], match.eps)
        for start in range(0, keys.shape[1], LANES):
            store(match.units[head], start, load(keys[head], start) / length)


@device
def normalize_keys_backward(grad_keys: Array, sums: Array, match: Match, keys: Array) -> None:
    """`sums` holds the unit keys' gradient g, of which a key gets (g − u (u·g)) / |key|."""
    finish_sums(grad_keys, sums, False)
    for head in range(len(keys)):
        grad, unit = grad_keys[head], match.units[head]
        along, length = inner(grad, unit), _length(keys[head], match.eps)
        for start in range(0, len(grad), LANES):
            store(grad, start, (load(grad, start) - load(unit, start) * along) / length)


@device
def cosines(match: Match, start: int, tile: Array) -> None:
    """Fill the part of `match` that belongs to the tile at slot `start`."""
    eps, units, similarity, inverse_lengths = match
    squares = splat(eps * eps)
    for w in range(len(tile)):
        slots = get(tile, w)
        squares += slots * slots
        look_ahead(tile, w)
    inverse = 1.0 / sqrt(squares)
    store(inverse_lengths, start, inverse)
    for head in range(len(units)):
        store(similarity[head], start, splat(0.0))
    add_projections(similarity, start, units, tile)
    for head in range(len(units)):
        store(similarity[head], start, load(similarity[head], start) * inverse)


@device
def cosines_backward(
    grad_tile: Array, unit_sums: Array, grad: Array, match: Match, start: int, tile: Array
) -> None:
    """Add to `grad_tile` and to the partial gradient of the unit keys, using up `grad`.

    A slot m gets Σ_h grad · (u − m · cosine / |m|) / |m|, and a unit key u gets Σ_n grad · m / |m|.
    """
    inverse, along = load(match.inverse_lengths, start), splat(0.0)
    for head in range(len(grad)):
        scaled = load(grad[head], start) * inverse
        along += scaled * load(match.similarity[head], start)
        store(grad[head], start, scaled)
    add_weighted_slots(unit_sums, grad, start, tile)
    add_outer(grad_tile, grad_tile, grad, start, match.units)
    along *= inverse
    for w in range(len(tile)):
        put(grad_tile, w, get(grad_tile, w) - get(tile, w) * along)
