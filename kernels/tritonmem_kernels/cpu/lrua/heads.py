"""The fields of LRUA's interface, and their activations."""

from typing import NamedTuple

from tritonmem_kernels.contract import LRUASettings
from tritonmem_kernels.cpu.formulas.activations import (
    apply_sigmoid,
    apply_softplus,
    apply_tanh,
    sigmoid_backward,
    softplus_backward,
    tanh_backward,
)
from tritonmem_kernels.cpu.runtime.jit import Array, device, inlined
from tritonmem_kernels.cpu.simd.access import matrix


class Fields(NamedTuple):
    keys: Array  # [H,W]
    values: Array  # [H,W]: the keys again, unless they are separate
    strength: Array  # [H], or empty
    gate: Array  # [H]


@inlined
def _starts(settings: LRUASettings) -> tuple[int, int]:
    """Where the strength and the gate start."""
    strength = settings.heads * settings.width * (1 + settings.separate_values)
    return strength, strength + settings.heads * settings.key_strength


@inlined
def split_fields(settings: LRUASettings, row: Array) -> Fields:
    (strength, gate), heads, width = _starts(settings), settings.heads, settings.width
    values = matrix(row, strength - heads * width, heads, width)
    return Fields(matrix(row, 0, heads, width), values, row[strength:gate], row[gate:])


@device
def activate(settings: LRUASettings, controls: Array, raw: Array) -> None:
    strength, gate = _starts(settings)
    apply_tanh(controls, raw, 0, strength)
    apply_softplus(controls, raw, strength, gate)
    apply_sigmoid(controls, raw, gate, len(raw))


@device
def activate_backward(settings: LRUASettings, grad: Array, controls: Array, raw: Array) -> None:
    strength, gate = _starts(settings)
    tanh_backward(grad, controls, 0, strength)
    softplus_backward(grad, raw, strength, gate)
    sigmoid_backward(grad, controls, gate, len(raw))
