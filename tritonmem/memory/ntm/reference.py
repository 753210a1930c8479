"""The definition of the Neural Turing Machine's memory (Graves, Wayne and Danihelka 2014)."""

import torch
from torch import Tensor

from tritonmem.reference.functional import circular_shift, content_weights, erase_add, sharpen
from tritonmem.reference.memory import Named
from tritonmem_kernels.contract import NTMSettings


def step(
    settings: NTMSettings, controls: Named, state: Named, choices: Named
) -> tuple[Tensor, Named]:
    """Return the reads `[B,R,W]` and the new state."""
    memory, gate = state["contents"], controls["gate"]
    content = content_weights(controls["keys"], memory, controls["strength"][..., 0])
    previous = torch.cat([state["read_weights"], state["write_weights"]], 1)
    shifted = circular_shift(gate * content + (1 - gate) * previous, controls["shift"])
    weights = sharpen(shifted, 1 + controls["gamma"][..., 0])
    reading, writing = (
        # Copies, so that the caller may change one in place.
        part.clone()
        for part in weights.split([settings.read_heads, settings.write_heads], 1)
    )
    written = erase_add(memory, writing, controls["erase"], controls["add"])
    return reading @ memory, {
        "contents": written,
        "read_weights": reading,
        "write_weights": writing,
    }
