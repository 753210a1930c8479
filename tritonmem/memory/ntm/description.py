"""The NTM's interface, state and record."""

from tritonmem_kernels.contract import NTMSettings
from tritonmem_kernels.description import (
    SIGMOID,
    SOFTMAX,
    SOFTPLUS,
    TANH,
    Description,
    Field,
    Recorded,
    Stored,
)


def describe(settings: NTMSettings) -> Description:
    slots, width, readers, writers, shift_range = settings
    heads = readers + writers  # the read heads come first
    fields = {
        "keys": Field(heads, width, TANH),
        "strength": Field(heads, 1, SOFTPLUS),
        "gate": Field(heads, 1, SIGMOID, bias=-1.0),
        "shift": Field(heads, 2 * shift_range + 1, SOFTMAX),
        "gamma": Field(heads, 1, SOFTPLUS, bias=2.0),  # the exponent is 1 more
        "erase": Field(writers, width, SIGMOID),
        "add": Field(writers, width, TANH),
    }
    state = {
        "contents": Stored((slots, width), initial=1e-6, checkpointed=True),
        "read_weights": Stored((readers, slots), first_slot=1.0),
        "write_weights": Stored((writers, slots), first_slot=1.0),
    }
    record = {"weights": Recorded((heads, slots), traces=("read_weights", "write_weights"))}
    return Description(settings, fields, (readers, width), state, record)
