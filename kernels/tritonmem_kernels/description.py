"""How a memory describes itself: its interface, its state and its record.

Each memory has one such description, which the reference, both back ends and the tests read.
Shapes leave out the batch and the steps.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import torch

# A field's activation. A softmax is over each head's numbers.
TANH, SIGMOID, SOFTPLUS, SOFTMAX = range(4)


class Field(NamedTuple):
    """Part of the interface: `size` numbers for each head, head after head. It may be empty."""

    heads: int
    size: int
    activation: int
    bias: float = 0.0  # which the layer that produces the interface starts with


class Place(NamedTuple):
    """A field, and the columns of the interface that it takes."""

    start: int
    stop: int
    heads: int
    size: int
    activation: int


class Stored(NamedTuple):
    """A tensor of the state."""

    shape: tuple[int, ...]
    initial: float = 0.0
    first_slot: float | None = None  # the initial value at index 0 of the last axis, if another
    dtype: torch.dtype = torch.float32
    differentiable: bool = True  # False for integers
    # A matrix too large to record: it is updated in place, copied every √T steps and replayed.
    checkpointed: bool = False


class Recorded(NamedTuple):
    """What each step leaves for the backward pass or for `trace`, besides its controls."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32  # integers are choices, valid in every mode
    # For `trace`: the tensors of the step's new state that this is, joined along their first axis.
    traces: tuple[str, ...] = ()
    only_traced: bool = False  # whether the backward pass does without it


class Description(NamedTuple):
    settings: Any
    fields: dict[str, Field]
    read_shape: tuple[int, int]
    state: dict[str, Stored]  # in the order of the state's class
    record: dict[str, Recorded]

    def places(self) -> dict[str, Place]:
        stops = accumulate([field.heads * field.size for field in self.fields.values()])
        return {
            name: Place(stop - heads * size, stop, heads, size, activation)
            for (name, (heads, size, activation, _)), stop in zip(
                self.fields.items(), stops, strict=True
            )
        }

    def interface_size(self) -> int:
        return sum([field.heads * field.size for field in self.fields.values()])

    def read_size(self) -> int:
        return self.read_shape[0] * self.read_shape[1]

    def differentiable(self) -> list[str]:
        return [name for name, stored in self.state.items() if stored.differentiable]

    def checkpointed(self) -> list[str]:
        return [name for name, stored in self.state.items() if stored.checkpointed]

    def traced(self) -> list[str]:
        return [name for name, recorded in self.record.items() if recorded.traces]
