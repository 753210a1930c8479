"""The controller's buffers for one call: their sizes, and the views that the time loop takes."""

from collections.abc import Sequence
from functools import cached_property
from types import ModuleType

import torch
from torch import Tensor

from tritonmem.scan.arguments import Arguments, Layout
from tritonmem.scan.weights import spread
from tritonmem_kernels import loop
from tritonmem_kernels.contract import GRU, HOLD, LSTM, RUN, segment_length


class Tape:
    """Shapes and masks of one call. Its buffers are a flat list, so that an op can return them:

    the output layer's input `[h | reads]`, the interface, then for each layer `carried`, `gates`
    and, if it has a mask, `seen`. The backward pass has a second such list for the gradients.
    """

    def __init__(self, arguments: Arguments, layout: Layout) -> None:
        self.arguments, self.layout = arguments, layout
        self.steps, self.batch, self.input_size = arguments.input.shape
        self.read_size = arguments.reads.shape[1] * arguments.reads.shape[2]
        self.hidden_size = arguments.output[0].shape[1] - self.read_size
        self.hidden_columns = self.hidden_size if layout.states_per_layer else 0
        self.below = [self.read_size] + [self.hidden_size] * (layout.num_layers - 1)
        self.masked = [
            arguments.modes is not None or (depth > 0 and arguments.dropout is not None)
            for depth in range(layout.num_layers)
        ]

    def allocate(self, kernels: ModuleType) -> list[Tensor]:
        input, bias = self.arguments.input, self.arguments.interface[1]
        steps, batch, hidden_size = self.steps, self.batch, self.hidden_size
        gates = hidden_size * (4 if self.layout.cell in (LSTM, GRU) else 1)
        interface_size = 0 if bias is None else bias.shape[0]
        shapes = [(steps, batch, hidden_size + self.read_size), (steps, batch, interface_size)]
        for below, masked in zip(self.below, self.masked, strict=True):
            columns = below + hidden_size * self.layout.states_per_layer
            shapes += [(steps + 1, batch, columns), (steps, batch, gates)]
            shapes += [(steps, batch, columns)] * masked
        return [kernels.scan.new_empty(input, shape) for shape in shapes]

    def count_buffers(self) -> int:
        return 2 + 2 * self.layout.num_layers + sum(self.masked)

    def pack_weights(self, kernels: ModuleType, backward: bool) -> list[Tensor]:
        """For the loop: each layer's weight from `[below | h]`, then the interface's."""
        weights = [list(layer[: len(layer) // 2]) for layer in self.weights]
        weights[0][0] = weights[0][0][:, self.input_size :]
        interface = self.arguments.interface[0]
        if interface is None:
            interface = self.arguments.input.new_empty(0, self.hidden_size)
        return kernels.scan.pack([*weights, [interface]], backward)

    @cached_property
    def weights(self) -> list[Sequence[Tensor]]:
        return [spread(self.layout.cell, layer) for layer in self.arguments.layers]

    def layers(self, buffers: Sequence[Tensor], weights: Sequence[Tensor]) -> list[loop.Layer]:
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
        self, layers: list[loop.Layer], interface: Tensor, interface_weight: Tensor
    ) -> loop.Controller:
        return loop.Controller(
            self.layout.cell,
            self.hidden_size,
            self.read_size,
            self.hidden_columns,
            segment_length(self.steps),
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
            return seen.new_empty(0, 0, 0)
        modes, dropout = self.arguments.modes, self.arguments.dropout
        mask = torch.empty_like(seen)
        mask[:] = 1 if modes is None else (modes == RUN).to(seen.dtype)[..., None]
        if depth:
            mask[..., : self.hidden_size] = 1 if dropout is None else dropout[:, depth - 1]
        return mask

    def last_rows(self) -> int | tuple[Tensor, Tensor]:
        """The index into `carried` of each batch row's state after its last real step."""
        modes = self.arguments.modes
        if modes is None:
            return self.steps
        return (modes != HOLD).sum(0), torch.arange(self.batch, device=modes.device)

    def join_state(self, controller: Sequence[Sequence[Tensor]], reads: Tensor) -> list[Tensor]:
        """A row of `carried` for each layer."""
        reads = reads.flatten(1)
        below = [reads] + [reads.new_zeros(self.batch, size) for size in self.below[1:]]
        return [torch.cat([x, *state], 1) for x, state in zip(below, controller, strict=True)]

    def split_state(self, rows: Sequence[Tensor]) -> tuple[list[Sequence[Tensor]], Tensor]:
        """Undo `join_state`, into new tensors."""
        sizes = [self.hidden_size] * self.layout.states_per_layer
        parts: list = [
            torch.split_with_sizes_copy(row, [below, *sizes], 1)  # type: ignore[func-returns-value]
            for row, below in zip(rows, self.below, strict=True)
        ]
        reads = parts[0][0].view(self.arguments.reads.shape).detach()
        return [part[1:] for part in parts], reads

    def reads(self, layers: Sequence[loop.Layer]) -> Tensor:
        """Each step's reads, which are part of what the first layer carries into the next."""
        return layers[0].carried[1:, :, : self.read_size]
