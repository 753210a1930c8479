"""The scan's inputs by name. An op takes only a flat list of tensors."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from torch import Tensor


class Layout(NamedTuple):
    """The settings that come before the memory's own."""

    cell: int
    num_layers: int
    states_per_layer: int


class Arguments(NamedTuple):
    """The scan's tensors, or their gradients."""

    input: Any  # [T,B,input_size], zero at padding
    modes: Any  # [T,B] or None
    dropout: Any  # [T,layers − 1,B,C] or None
    layers: Sequence[Sequence[Any]]  # per layer, in `nn.LSTM`'s order
    interface: Sequence[Any]  # weight and bias; None twice without a memory
    output: Sequence[Any]  # the same; None twice to get the output layer's input instead
    controller: Sequence[Sequence[Tensor]]  # per layer
    reads: Tensor
    memory: Sequence[Any]

    @classmethod
    def parse(cls, tensors: Sequence[Any], layout: Layout) -> "Arguments":
        count = 4 if layout.states_per_layer else 2
        end = 3 + count * layout.num_layers
        layers = [tensors[start : start + count] for start in range(3, end, count)]
        interface, output = tensors[end : end + 2], tensors[end + 2 : end + 4]
        state = parse_state(tensors[end + 4 :], layout)
        return cls(tensors[0], tensors[1], tensors[2], layers, interface, output, *state)

    def flatten(self) -> list[Any]:
        weights = chain(*self.layers, self.interface, self.output)
        state = flatten_state(self.controller, self.reads, self.memory)
        return [self.input, self.modes, self.dropout, *weights, *state]


def flatten_state(
    controller: Sequence[Sequence[Tensor]], reads: Tensor, memory: Sequence[Tensor]
) -> list[Tensor]:
    return [*chain(*controller), reads, *memory]


def parse_state(
    tensors: Sequence[Tensor], layout: Layout
) -> tuple[tuple[tuple[Tensor, ...], ...], Tensor, Sequence[Tensor]]:
    _, num_layers, count = layout
    layers: tuple = ()
    for depth in range(num_layers):
        layers += (tuple(tensors[depth * count : (depth + 1) * count]),)
    return layers, tensors[num_layers * count], tensors[num_layers * count + 1 :]
