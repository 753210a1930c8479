"""LRUA's interface, state and record."""

import torch

from tritonmem_kernels.contract import LRUASettings
from tritonmem_kernels.description import (
    SIGMOID,
    SOFTPLUS,
    TANH,
    Description,
    Field,
    Recorded,
    Stored,
)


def describe(settings: LRUASettings) -> Description:
    slots, width, heads = settings.slots, settings.width, settings.heads
    fields = {
        "keys": Field(heads, width, TANH),
        "values": Field(heads, width if settings.separate_values else 0, TANH),
        "strength": Field(heads, 1 if settings.key_strength else 0, SOFTPLUS, bias=10.0),
        "gate": Field(heads, 1, SIGMOID, bias=-2.0),
    }
    state = {
        "contents": Stored((slots, width), checkpointed=True),
        "read_weights": Stored((heads, slots)),
        "write_weights": Stored((heads, slots)),
        "usage": Stored((slots,), differentiable=False),
    }
    record = {
        "read_weights": Recorded((heads, slots), traces=("read_weights",)),
        "write_weights": Recorded((heads, slots), traces=("write_weights",), only_traced=True),
        "least_used": Recorded((heads,), torch.int64),
    }
    return Description(settings, fields, (heads, width), state, record)
