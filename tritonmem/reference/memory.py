"""What follows from a memory's description: its controls, and its initial state."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from tritonmem_kernels.description import SIGMOID, SOFTMAX, SOFTPLUS, TANH, Description, Stored

Named = dict[str, Tensor]

_ACTIVATIONS = {
    TANH: torch.tanh,
    SIGMOID: torch.sigmoid,
    SOFTPLUS: softplus,
    SOFTMAX: partial(torch.softmax, dim=-1),
}


def controls(description: Description, interface: Tensor) -> Named:
    """Each field after its activation, as `[B, heads, numbers per head]`."""
    fields = description.fields
    parts = interface.split([field.heads * field.size for field in fields.values()], -1)
    return {
        name: _ACTIVATIONS[field.activation](part.unflatten(-1, (field.heads, field.size)))  # type: ignore[operator]
        for (name, field), part in zip(fields.items(), parts, strict=True)
    }


def stored_dtype(stored: Stored, floats: torch.dtype) -> torch.dtype:
    return floats if stored.dtype.is_floating_point else stored.dtype


def initial_views(description: Description, batch_size: int, like: Tensor) -> list[Tensor]:
    """The initial state as broadcast views, which take no room. Floats get the dtype of `like`."""
    views, made = [], {}
    for stored in description.state.values():
        dtype, first = stored_dtype(stored, like.dtype), stored.first_slot
        key = dtype, stored.initial, first, 0 if first is None else stored.shape[-1]
        if key not in made:
            made[key] = like.new_full((), stored.initial if first is None else first, dtype=dtype)
            if first is not None:
                made[key] = pad(made[key][None], (0, stored.shape[-1] - 1), value=stored.initial)
        views.append(made[key].expand(batch_size, *stored.shape))
    return views
