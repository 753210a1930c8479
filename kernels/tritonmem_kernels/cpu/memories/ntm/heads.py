"""From the NTM's controls and the cosines to each head's weights."""

from typing import Any, NamedTuple

from tritonmem_kernels.contract import RESET, NTMSettings
from tritonmem_kernels.cpu.formulas.sharpen import sharpen, sharpen_backward, take_logarithms
from tritonmem_kernels.cpu.formulas.shift import shift, shift_backward
from tritonmem_kernels.cpu.formulas.softmax import softmax, softmax_backward
from tritonmem_kernels.cpu.interface import numbers, vectors
from tritonmem_kernels.cpu.runs import Shared, entry_at, fill_initial
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device, inlined, viewing
from tritonmem_kernels.cpu.simd.access import load, store
from tritonmem_kernels.cpu.simd.rows import copy_rows
from tritonmem_kernels.cpu.simd.vector import LANES, splat, total


class Controls(NamedTuple):
    keys: Array  # [H,W]
    strength: Array  # [H]
    gate: Array  # [H]
    shift: Array  # [H,S]
    gamma: Array  # [H], less 1
    erase: Array  # [write_heads,W]
    add: Array  # [write_heads,W]


class Stages(NamedTuple):
    """Scratch for one head's weights on their way."""

    content: Array
    gated: Array
    shifted: Array
    logs: Array
    wrapped: Array  # [N + S − 1]


def scratch_for_stages(settings: NTMSettings) -> Stages:
    row = Scratch(settings.slots)
    return Stages(row, row, row, row, Scratch(settings.slots + 2 * settings.shift_range))


@inlined
def split_controls(fields: Any, row: Array) -> Controls:
    return Controls(
        vectors(row, fields.keys),
        numbers(row, fields.strength),
        numbers(row, fields.gate),
        vectors(row, fields.shift),
        numbers(row, fields.gamma),
        vectors(row, fields.erase),
        vectors(row, fields.add),
    )


@viewing
def previous_weights(shared: Shared, t: int, b: int, mode: int, scratch: Array) -> Array:
    """The weights of all heads that step t starts from."""
    readers = shared.settings.read_heads
    if mode == RESET:
        fill_initial(scratch[:readers], shared.initial.read_weights)
        fill_initial(scratch[readers:], shared.initial.write_weights)
    elif t == 0:
        copy_rows(scratch[:readers], shared.given.read_weights[b])
        copy_rows(scratch[readers:], shared.given.write_weights[b])
    else:
        return entry_at(shared.record.weights, t - 1, b)
    return scratch


@device
def _before_sharpening(
    stages: Stages, previous: Array, similarity: Array, controls: Controls, head: int
) -> None:
    """Fill `stages` with the content, the gated and the shifted weights."""
    content, gated, gate = stages.content, stages.gated, controls.gate[head]
    softmax(content, similarity, controls.strength[head])
    for start in range(0, len(gated), LANES):
        store(gated, start, load(content, start) * gate + load(previous, start) * (1 - gate))
    shift(stages.shifted, gated, controls.shift[head], stages.wrapped)


@device
def address(
    weights: Array, previous: Array, similarity: Array, controls: Controls, stages: Stages
) -> None:
    for head in range(len(weights)):
        _before_sharpening(stages, previous[head], similarity[head], controls, head)
        sharpen(weights[head], stages.logs, stages.shifted, 1 + controls.gamma[head])


@device
def address_backward(
    grad_weights: Array,
    grad_similarity: Array,
    grads: Controls,
    weights: Array,
    previous: Array,
    similarity: Array,
    controls: Controls,
    stages: Stages,
) -> None:
    """Turn `grad_weights` into the previous weights' gradient, and fill the other two."""
    content, gated, shifted, logs, wrapped = stages
    for head in range(len(weights)):
        _before_sharpening(stages, previous[head], similarity[head], controls, head)
        grad, grad_content, gate = grad_weights[head], grad_similarity[head], controls.gate[head]
        gamma = 1 + controls.gamma[head]
        take_logarithms(logs, shifted)
        grads.gamma[head] = sharpen_backward(grad, weights[head], shifted, gamma, logs)
        shift_backward(grad, grads.shift[head], gated, controls.shift[head], wrapped)
        grad_gate = splat(0.0)
        for start in range(0, len(grad), LANES):
            grad_gated = load(grad, start)
            grad_gate += grad_gated * (load(content, start) - load(previous[head], start))
            store(grad_content, start, grad_gated * gate)
            store(grad, start, grad_gated * (1 - gate))
        grads.gate[head] = total(grad_gate)
        strength = controls.strength[head]
        grads.strength[head] = softmax_backward(grad_content, content, similarity[head], strength)
