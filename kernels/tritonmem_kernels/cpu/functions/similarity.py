"""`cosine_similarity` and `content_weights`."""

from torch import Tensor

from tritonmem_kernels.cpu.formulas.cosine import (
    Match,
    cosines,
    cosines_backward,
    normalize_keys,
    normalize_keys_backward,
    scratch_for_match,
)
from tritonmem_kernels.cpu.formulas.softmax import softmax, softmax_backward
from tritonmem_kernels.cpu.moves import contiguous
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.runtime.kernel import Kernel
from tritonmem_kernels.cpu.runtime.recording import new_empty
from tritonmem_kernels.cpu.simd.rows import copy, copy_rows
from tritonmem_kernels.cpu.simd.sums import clear_sums, scratch_for_sums
from tritonmem_kernels.cpu.simd.tiles import fill_tile, load_tile, store_tile
from tritonmem_kernels.cpu.simd.vector import LANES, splat


@device
def _compare(match: Match, memory: Array, tile: Array) -> None:
    for start in range(0, len(memory), LANES):
        load_tile(tile, memory, start)
        cosines(match, start, tile)


@Kernel
def _forward(b: int, out: Array, inputs: tuple, match: Match, tile: Array) -> None:
    keys, memory, strength = inputs
    normalize_keys(match, keys[b])
    _compare(match, memory[b], tile)
    for head in range(out.shape[1]):
        if strength.shape[1]:
            softmax(out[b, head], match.similarity[head], strength[b, head])
        else:
            copy(out[b, head], match.similarity[head])


@Kernel
def _backward(
    b: int, grads: tuple, grad_out: Array, inputs: tuple, match: Match, scratch: tuple
) -> None:
    (keys, memory, strength), (grad_keys, grad_memory, grad_strength) = inputs, grads
    grad, weights, tile, grad_tile, sums = scratch
    normalize_keys(match, keys[b])
    copy_rows(grad, grad_out[b])
    has_softmax = strength.shape[1] > 0
    if has_softmax:
        _compare(match, memory[b], tile)
        for head in range(len(grad)):
            scores, factor = match.similarity[head], strength[b, head]
            softmax(weights, scores, factor)
            grad_strength[b, head] = softmax_backward(grad[head], weights, scores, factor)
    clear_sums(sums)
    for start in range(0, memory.shape[1], LANES):
        load_tile(tile, memory[b], start)
        if not has_softmax:
            cosines(match, start, tile)
        fill_tile(grad_tile, splat(0.0))
        cosines_backward(grad_tile, sums, grad, match, start, tile)
        store_tile(grad_memory[b], start, grad_tile)
    normalize_keys_backward(grad_keys[b], sums, match, keys[b])


def content_weights(keys: Tensor, memory: Tensor, strength: Tensor, eps: float) -> tuple[Tensor]:
    """A `strength` with no columns asks for the plain cosines."""
    (batch, heads, width), slots = keys.shape, memory.shape[1]
    out, inputs = new_empty(keys, (batch, heads, slots)), (contiguous(keys), memory, strength)
    match = scratch_for_match(heads, slots, width, eps)
    _forward(batch, memory.numel() * (heads + 4), out, inputs, match, Scratch(width, LANES))
    return (out,)


def content_weights_backward(
    grad_out: Tensor, keys: Tensor, memory: Tensor, strength: Tensor, eps: float
) -> tuple[Tensor, ...]:
    (batch, heads, width), slots = keys.shape, memory.shape[1]
    inputs, tile = (contiguous(keys), memory, strength), Scratch(width, LANES)
    grads = tuple([new_empty(x, x.shape) for x in inputs])
    match, sums = scratch_for_match(heads, slots, width, eps), scratch_for_sums(heads, slots, width)
    scratch = Scratch(heads, slots), Scratch(slots), tile, tile, sums
    _backward(batch, memory.numel() * (3 * heads + 8), grads, grad_out, inputs, match, scratch)
    return grads


def cosine_similarity(keys: Tensor, memory: Tensor, eps: float) -> tuple[Tensor]:
    return content_weights(keys, memory, keys[:, 0, :0], eps)


def cosine_similarity_backward(
    grad_out: Tensor, keys: Tensor, memory: Tensor, eps: float
) -> tuple[Tensor, ...]:
    return content_weights_backward(grad_out, keys, memory, keys[:, 0, :0], eps)[:2]
