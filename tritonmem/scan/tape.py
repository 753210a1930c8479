"""The controller's buffers for one call: their sizes, and the views that the time loop takes."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from torch import Tensor

from tritonmem.scan.arguments import Arguments, Layout
from tritonmem.scan.weights import recurrent_rows, rows_per_unit
from tritonmem_kernels import loop
from tritonmem_kernels.contract import GRU, LSTM, Block, Weight


class Tape:
    """Shapes and masks of one call. Its buffers are a flat list, so that an op can return them:

    the output layer's input `[h | reads]`, the interface, then for each layer `carried`, `gates`
    and, if it has a mask, `seen`. The backward pass has a second such list for the gradients.
    """

    def __init__(self, kernels: ModuleType, arguments: Arguments, layout: Layout) -> None:
        self.scan, self.arguments, self.layout = kernels.scan, arguments, layout
        self.steps, self.batch, self.input_size = arguments.input.shape
        self.read_size = arguments.reads.shape[1] * arguments.reads.shape[2]
        self.hidden_size = hidden_size(arguments, layout)
        self.gates = self.hidden_size * (4 if layout.cell in (LSTM, GRU) else 1)
        self.hidden_columns = self.hidden_size if layout.states_per_layer else 0
        self.recurrent_rows = recurrent_rows(layout.cell, self.hidden_size)
        self.below = [self.read_size] + [self.hidden_size] * (layout.num_layers - 1)
        self.masked = [
            arguments.modes is not None or (depth > 0 and arguments.dropout is not None)
            for depth in range(layout.num_layers)
        ]

    def new(self, *shape: int) -> Tensor:
        return self.scan.new_empty(self.arguments.input, shape)

    def allocate(self) -> list[Tensor]:
        input, bias = self.arguments.input, self.arguments.interface[1]
        steps, batch, hidden_size = self.steps, self.batch, self.hidden_size
        interface_size = 0 if bias is None else bias.shape[0]
        shapes = [(steps, batch, hidden_size + self.read_size), (steps, batch, interface_size)]
        for below, masked in zip(self.below, self.masked, strict=True):
            columns = below + hidden_size * self.layout.states_per_layer
            shapes += [(steps + 1, batch, columns), (steps, batch, self.gates)]
            shapes += [(steps, batch, columns)] * masked
        return [self.scan.new_buffer(input, shape) for shape in shapes]

    def count_buffers(self) -> int:
        return 2 + 2 * self.layout.num_layers + sum(self.masked)

    def pack_weights(self, backward: bool) -> list[Any]:
        """For the loop: each layer's weight from `[below | h]`, then the interface's."""
        weights = []
        for below, layer in zip(self.below, self.arguments.layers, strict=True):
            blocks = [Block(layer[0][:, layer[0].shape[1] - below :], 0, 0)]
            if self.hidden_columns:
                blocks += [Block(layer[1][a], b.start, below) for a, b in self.recurrent_rows]
            weights.append(Weight(self.gates, below + self.hidden_columns, blocks))
        interface = self.arguments.interface[0]
        if interface is None:
            interface = self.new(0, self.hidden_size)
        weights.append(Weight(len(interface), self.hidden_size, [Block(interface, 0, 0)]))
        return self.scan.pack(weights, backward, self.steps * self.batch)

    def layers(self, buffers: Sequence[Tensor], weights: Sequence[Any]) -> list[loop.Layer]:
        layers: list[loop.Layer] = []
        output, rest = buffers[0][..., : self.hidden_size], list(buffers[2:])
        for depth in reversed(range(self.layout.num_layers)):
            seen = rest.pop() if self.masked[depth] else rest[-2]
            gates, carried = rest.pop(), rest.pop()
            layers.insert(0, loop.Layer(carried, seen, gates, output, weights[depth]))
            if depth:
                output = carried[: self.steps, :, : self.hidden_size]
        return layers

    def controller(
        self, layers: list[loop.Layer], interface: Tensor, interface_weight: Any
    ) -> loop.Controller:
        return loop.Controller(
            self.layout.cell,
            self.hidden_size,
            self.read_size,
            self.hidden_columns,
            layers,
            [self._mask(depth, layer.seen) for depth, layer in enumerate(layers)],
            interface,
            interface_weight,
        )

    def _mask(self, depth: int, seen: Tensor) -> Tensor:
        """Dropout on what comes from below, and zeros on the state wherever a row starts afresh.

        Padded steps start afresh too, which keeps them finite and lets no gradient cross.
        """
        if not self.masked[depth]:
            return self.new(0, 0, 0)
        scan, modes, dropout = self.scan, self.arguments.modes, self.arguments.dropout
        mask = scan.new_buffer(seen, seen.shape)
        if modes is None:
            scan.copy(mask, 1.0)
        else:
            scan.mark_running(mask, modes)
        if depth:
            below = mask[..., : self.hidden_size]
            scan.copy(below, 1.0 if dropout is None else dropout[:, depth - 1])
        return mask

    def write_state(
        self, rows: Sequence[Tensor], controller: Sequence[Sequence[Tensor]], reads: Tensor
    ) -> None:
        """Into a row of `carried` for each layer. What comes from a layer below is left alone."""
        first = [self.scan.contiguous(reads).flatten(1), *controller[0]]
        self.scan.join(rows[0], first)
        for row, state in zip(rows[1:], controller[1:], strict=True):
            if state:
                self.scan.join(row[:, self.hidden_size :], state)

    def read_state(self, rows: Sequence[Tensor]) -> tuple[list[list[Tensor]], Tensor]:
        """Undo `write_state`, into new tensors."""
        count, reads = self.layout.states_per_layer, self.new(*self.arguments.reads.shape)
        controller = [[self.new(self.batch, self.hidden_size) for _ in range(count)] for _ in rows]
        self.scan.split([reads.flatten(1), *controller[0]], rows[0])
        for row, state in zip(rows[1:], controller[1:], strict=True):
            if state:
                self.scan.split(state, row[:, self.hidden_size :])
        return controller, reads

    def reads(self, layers: Sequence[loop.Layer]) -> Tensor:
        """Each step's reads, which are part of what the first layer carries into the next."""
        return layers[0].carried[1:, :, : self.read_size]


def hidden_size(arguments: Arguments, layout: Layout) -> int:
    return arguments.layers[0][0].shape[0] // rows_per_unit(layout.cell)
