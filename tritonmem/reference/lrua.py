"""Least recently used access, the memory of the one-shot MANN (Santoro et al. 2016)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus

from tritonmem.reference.functional import content_weights, least_used, write_at
from tritonmem.reference.interface import Fields, split_interface
from tritonmem_kernels.contract import LRUASettings


def fields(settings: LRUASettings) -> Fields:
    return {
        "keys": (settings.heads, settings.width),
        "values": (settings.heads, settings.width if settings.separate_values else 0),
        "strength": (settings.heads, 1 if settings.key_strength else 0),
        "gate": (settings.heads, 1),
    }


def state_shapes(settings: LRUASettings) -> dict[str, tuple[int, ...]]:
    return {
        "contents": (settings.slots, settings.width),
        "read_weights": (settings.heads, settings.slots),
        "write_weights": (settings.heads, settings.slots),
        "usage": (settings.slots,),
    }


def initial_values(settings: LRUASettings, like: Tensor) -> tuple[Tensor, ...]:
    """Tensors that broadcast to the initial state, with the dtype and device of `like`."""
    return (like.new_zeros(()),) * 4


def step(
    settings: LRUASettings, interface: Tensor, state: Sequence[Tensor], choices: Tensor | None
) -> tuple[Tensor, ...]:
    """Return the reads, then the new state. `choices` repeats a kernel's least-used slots."""
    memory, read_weights, _, usage = state
    raw = split_interface(interface, fields(settings))
    keys, gate = raw["keys"].tanh(), raw["gate"][..., 0].sigmoid()
    values = raw["values"].tanh() if settings.separate_values else keys
    strength = softplus(raw["strength"][..., 0]) if settings.key_strength else torch.ones_like(gate)

    least = least_used(usage, settings.heads) if choices is None else choices
    memory, write_weights = write_at(least, memory, read_weights, values, gate)
    read_weights = content_weights(keys, memory, strength)
    usage = (settings.decay * usage + (read_weights + write_weights).sum(1)).detach()
    return read_weights @ memory, memory, read_weights, write_weights, usage
