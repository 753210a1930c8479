"""From the NTM's interface and the cosines to each head's weights."""

from typing import NamedTuple

from tritonmem_kernels.contract import NTMSettings
from tritonmem_kernels.cpu.formulas.activations import (
    apply_sigmoid,
    apply_softplus,
    apply_tanh,
    sigmoid_backward,
    softplus_backward,
    tanh_backward,
)
from tritonmem_kernels.cpu.formulas.sharpen import sharpen, sharpen_backward, take_logarithms
from tritonmem_kernels.cpu.formulas.shift import shift, shift_backward
from tritonmem_kernels.cpu.formulas.softmax import softmax, softmax_backward
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device, inlined
from tritonmem_kernels.cpu.simd.access import load, matrix, store
from tritonmem_kernels.cpu.simd.vector import LANES, splat, total


class Fields(NamedTuple):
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
def _starts(settings: NTMSettings) -> tuple[int, ...]:
    """Where each field after the keys starts."""
    heads = settings.read_heads + settings.write_heads
    strength = heads * settings.width
    gamma = strength + heads * (2 * settings.shift_range + 3)
    add = gamma + heads + settings.write_heads * settings.width
    return strength, strength + heads, strength + 2 * heads, gamma, gamma + heads, add


@inlined
def split_fields(settings: NTMSettings, row: Array) -> Fields:
    strength, gate, taps, gamma, erase, add = _starts(settings)
    heads, width = gate - strength, settings.width
    return Fields(
        matrix(row, 0, heads, width),
        row[strength:gate],
        row[gate:taps],
        matrix(row, taps, heads, 2 * settings.shift_range + 1),
        row[gamma:erase],
        matrix(row, erase, settings.write_heads, width),
        matrix(row, add, settings.write_heads, width),
    )


@device
def activate(settings: NTMSettings, controls: Array, raw: Array) -> None:
    strength, gate, taps, gamma, erase, add = _starts(settings)
    apply_tanh(controls, raw, 0, strength)
    apply_softplus(controls, raw, strength, gate)
    apply_sigmoid(controls, raw, gate, taps)
    size = 2 * settings.shift_range + 1
    for start in range(taps, gamma, size):
        softmax(controls[start : start + size], raw[start : start + size], 1.0)
    apply_softplus(controls, raw, gamma, erase)
    apply_sigmoid(controls, raw, erase, add)
    apply_tanh(controls, raw, add, len(raw))


@device
def activate_backward(settings: NTMSettings, grad: Array, controls: Array, raw: Array) -> None:
    strength, gate, taps, gamma, erase, add = _starts(settings)
    tanh_backward(grad, controls, 0, strength)
    softplus_backward(grad, raw, strength, gate)
    sigmoid_backward(grad, controls, gate, taps)
    size = 2 * settings.shift_range + 1
    for start in range(taps, gamma, size):
        stop = start + size
        softmax_backward(grad[start:stop], controls[start:stop], raw[start:stop], 1.0)
    softplus_backward(grad, raw, gamma, erase)
    sigmoid_backward(grad, controls, erase, add)
    tanh_backward(grad, controls, add, len(raw))


@device
def _before_sharpening(
    stages: Stages, previous: Array, similarity: Array, fields: Fields, head: int
) -> None:
    """Fill `stages` with the content, the gated and the shifted weights."""
    content, gated, gate = stages.content, stages.gated, fields.gate[head]
    softmax(content, similarity, fields.strength[head])
    for start in range(0, len(gated), LANES):
        store(gated, start, load(content, start) * gate + load(previous, start) * (1 - gate))
    shift(stages.shifted, gated, fields.shift[head], stages.wrapped)


@device
def address(
    weights: Array, previous: Array, similarity: Array, fields: Fields, stages: Stages
) -> None:
    for head in range(len(weights)):
        _before_sharpening(stages, previous[head], similarity[head], fields, head)
        sharpen(weights[head], stages.logs, stages.shifted, 1 + fields.gamma[head])


@device
def address_backward(
    grad_weights: Array,
    grad_similarity: Array,
    grads: Fields,
    weights: Array,
    previous: Array,
    similarity: Array,
    fields: Fields,
    stages: Stages,
) -> None:
    """Turn `grad_weights` into the previous weights' gradient, and fill the other two."""
    content, gated, shifted, logs, wrapped = stages
    for head in range(len(weights)):
        _before_sharpening(stages, previous[head], similarity[head], fields, head)
        grad, grad_content, gate = grad_weights[head], grad_similarity[head], fields.gate[head]
        gamma = 1 + fields.gamma[head]
        take_logarithms(logs, shifted)
        grads.gamma[head] = sharpen_backward(grad, weights[head], shifted, gamma, logs)
        shift_backward(grad, grads.shift[head], gated, fields.shift[head], wrapped)
        grad_gate = splat(0.0)
        for start in range(0, len(grad), LANES):
            grad_gated = load(grad, start)
            grad_gate += grad_gated * (load(content, start) - load(previous[head], start))
            store(grad_content, start, grad_gated * gate)
            store(grad, start, grad_gated * (1 - gate))
        grads.gate[head] = total(grad_gate)
        strength = fields.strength[head]
        grads.strength[head] = softmax_backward(grad_content, content, similarity[head], strength)
