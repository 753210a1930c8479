"""The Neural Turing Machine's memory (Graves, Wayne and Danihelka 2014)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus

from tritonmem.reference.functional import circular_shift, content_weights, erase_add, sharpen
from tritonmem.reference.interface import Fields, split_interface
from tritonmem_kernels.contract import NTM_INITIAL_CONTENTS, NTMSettings


def fields(settings: NTMSettings) -> Fields:
    heads = settings.read_heads + settings.write_heads
    return {
        "keys": (heads, settings.width),
        "strength": (heads, 1),
        "gate": (heads, 1),
        "shift": (heads, 2 * settings.shift_range + 1),
        "gamma": (heads, 1),
        "erase": (settings.write_heads, settings.width),
        "add": (settings.write_heads, settings.width),
    }


def state_shapes(settings: NTMSettings) -> dict[str, tuple[int, ...]]:
    return {
        "contents": (settings.slots, settings.width),
        "read_weights": (settings.read_heads, settings.slots),
        "write_weights": (settings.write_heads, settings.slots),
    }


def initial_values(settings: NTMSettings, like: Tensor) -> tuple[Tensor, ...]:
    """Tensors that broadcast to the initial state, with the dtype and device of `like`."""
    first_slot = torch.eye(1, settings.slots, dtype=like.dtype, device=like.device)
    return like.new_full((), NTM_INITIAL_CONTENTS), first_slot, first_slot


def step(
    settings: NTMSettings, interface: Tensor, state: Sequence[Tensor], choices: Tensor | None
) -> tuple[Tensor, ...]:
    """Return the reads, then the new state."""
    memory, read_weights, write_weights = state
    raw = split_interface(interface, fields(settings))

    content = content_weights(raw["keys"].tanh(), memory, softplus(raw["strength"][..., 0]))
    gate = raw["gate"].sigmoid()
    gated = gate * content + (1 - gate) * torch.cat([read_weights, write_weights], 1)
    shifted = circular_shift(gated, raw["shift"].softmax(-1))
    weights = sharpen(shifted, 1 + softplus(raw["gamma"][..., 0]))
    read_weights, write_weights = (
        # Copies, so that the caller may change one in place.
        part.clone()
        for part in weights.split([settings.read_heads, settings.write_heads], 1)
    )

    reads = read_weights @ memory
    memory = erase_add(memory, write_weights, raw["erase"].sigmoid(), raw["add"].tanh())
    return reads, memory, read_weights, write_weights
