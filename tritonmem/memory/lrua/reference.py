"""The definition of least recently used access, the one-shot MANN's (Santoro et al. 2016)."""

import torch
from torch import Tensor

from tritonmem.reference.functional import content_weights, least_used, write_at
from tritonmem.reference.memory import Named
from tritonmem_kernels.contract import LRUASettings


def step(
    settings: LRUASettings, controls: Named, state: Named, choices: Named
) -> tuple[Tensor, Named]:
    """Return the reads `[B,R,W]` and the new state. `choices` repeats a kernel's, if any."""
    keys, gate, usage = controls["keys"], controls["gate"][..., 0], state["usage"]
    values = controls["values"] if settings.separate_values else keys
    strength = controls["strength"][..., 0] if settings.key_strength else torch.ones_like(gate)

    least = choices["least_used"] if choices else least_used(usage, settings.heads)
    memory, writing = write_at(least, state["contents"], state["read_weights"], values, gate)
    reading = content_weights(keys, memory, strength)
    return reading @ memory, {
        "contents": memory,
        "read_weights": reading,
        "write_weights": writing,
        "usage": (settings.decay * usage + (reading + writing).sum(1)).detach(),
    }
