"""`cosine_similarity` and `content_weights`."""

from typing import NamedTuple

from torch import Tensor

from tritonmem_kernels.cpu.formulas.cosine import (
    cosines,
    cosines_backward,
    normalize_keys,
    normalize_keys_backward,
)
from tritonmem_kernels.cpu.formulas.softmax import softmax, softmax_backward
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array
from tritonmem_kernels.cpu.runtime.launch import Kernel
from tritonmem_kernels.cpu.runtime.pool import new_empty
from tritonmem_kernels.cpu.simd.rows import copy_rows
from tritonmem_kernels.cpu.simd.sums import (
    clear_sums,
    scratch_for_sums,
)
from tritonmem_kernels.cpu.simd.tiles import fill_tile, load_tile, store_tile
from tritonmem_kernels.cpu.simd.vector import LANES, splat


class _Problem(NamedTuple):
    keys: Array
    memory: Array
    strength: Array  # [B,H]; [B,0] asks for the plain cosines
    eps: float
    units: Array
    inverse_lengths: Array
    tile: Array


def _problem(keys: Tensor, memory: Tensor, strength: Tensor | None, eps: float) -> _Problem:
    (batch, heads, width), slots = keys.shape, memory.shape[1]
    strength = keys.new_empty(batch, 0) if strength is None else strength
    scratch = Scratch(heads, width), Scratch(slots), Scratch(width, LANES)
    return _Problem(keys.contiguous(), memory, strength, eps, *scratch)


@Kernel
def _forward(b: int, problem: _Problem, out: Array) -> None:
    keys, memory, strength, eps, units, inverse_lengths, tile = problem
    normalize_keys(units, keys[b], eps)
    for start in range(0, memory.shape[1], LANES):
        load_tile(tile, memory[b], start)
        cosines(out[b], inverse_lengths, start, tile, units, eps)
    for head in range(strength.shape[1]):
        softmax(out[b, head], out[b, head], strength[b, head])


@Kernel
def _backward(
    b: int,
    problem: _Problem,
    grad_out: Array,
    grad_keys: Array,
    grad_memory: Array,
    grad_strength: Array,
    grad: Array,
    similarity: Array,
    weights: Array,
    grad_tile: Array,
    sums: Array,
) -> None:
    keys, memory, strength, eps, units, inverse_lengths, tile = problem
    normalize_keys(units, keys[b], eps)
    copy_rows(grad, grad_out[b])
    has_softmax = strength.shape[1] > 0
    if has_softmax:
        for start in range(0, memory.shape[1], LANES):
            load_tile(tile, memory[b], start)
            cosines(similarity, inverse_lengths, start, tile, units, eps)
        for head in range(len(units)):
            factor = strength[b, head]
            softmax(weights, similarity[head], factor)
            grad_strength[b, head] = softmax_backward(grad[head], weights, similarity[head], factor)
    clear_sums(sums)
    for start in range(0, memory.shape[1], LANES):
        load_tile(tile, memory[b], start)
        if not has_softmax:
            cosines(similarity, inverse_lengths, start, tile, units, eps)
        fill_tile(grad_tile, splat(0.0))
        cosines_backward(grad_tile, sums, grad, similarity, inverse_lengths, start, tile, units)
        store_tile(grad_memory[b], start, grad_tile)
    normalize_keys_backward(grad_keys[b], sums, keys[b], units, eps)


def content_weights(
    keys: Tensor, memory: Tensor, strength: Tensor | None, eps: float
) -> tuple[Tensor]:
    (batch, heads, _), slots = keys.shape, memory.shape[1]
    out = new_empty(keys, (batch, heads, slots))
    _forward(batch, memory.numel() * (heads + 4), _problem(keys, memory, strength, eps), out)
    return (out,)


def content_weights_backward(
    grad_out: Tensor, keys: Tensor, memory: Tensor, strength: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    (batch, heads, width), slots = keys.shape, memory.shape[1]
    problem = _problem(keys, memory, strength, eps)
    grads = tuple([new_empty(x, x.shape) for x in problem[:3]])
    _backward(
        batch,
        memory.numel() * (3 * heads + 8),
        problem,
        grad_out,
        *grads,
        Scratch(heads, slots),
        Scratch(heads, slots),
        Scratch(slots),
        Scratch(width, LANES),
        scratch_for_sums(heads, slots, width),
    )
    return grads


def cosine_similarity(keys: Tensor, memory: Tensor, eps: float) -> tuple[Tensor]:
    return content_weights(keys, memory, None, eps)


def cosine_similarity_backward(
    grad_out: Tensor, keys: Tensor, memory: Tensor, eps: float
) -> tuple[Tensor, ...]:
    return content_weights_backward(grad_out, keys, memory, None, eps)[:2]
