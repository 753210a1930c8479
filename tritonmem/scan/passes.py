"""The scan's two passes. Whatever can be one product over all T·B rows stays out of the loop.

They are plans, in the sense of `contract`: they touch numbers only through the back end's `scan`.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from tritonmem.scan.arguments import Arguments
from tritonmem.scan.tape import Tape
from tritonmem_kernels import loop
from tritonmem_kernels.contract import Product


class Forward:
    """Readies the loop. The memory's run is then built on `interface` and `reads`."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.buffers = tape, tape.allocate()
        scan, arguments = tape.scan, tape.arguments
        *packed, self.interface_weight = tape.pack_weights(backward=False)
        self.layers = tape.layers(self.buffers, packed)
        self.interface, self.reads = self.buffers[1], tape.reads(self.layers)
        first_rows = [layer.carried[0] for layer in self.layers]
        tape.write_state(first_rows, arguments.controller, arguments.reads)
        for depth, layer in enumerate(self.layers):
            if tape.masked[depth]:
                scan.copy(layer.seen, 0.0)
            self._start_gates(layer.gates, arguments.layers[depth], takes_input=depth == 0)
        if arguments.interface[1] is not None:
            scan.copy(self.interface, arguments.interface[1])

    def _start_gates(self, gates: Tensor, weights: Sequence[Tensor], takes_input: bool) -> None:
        tape, scan, fed = self.tape, self.tape.scan, len(weights[0])
        bias = weights[1]
        if tape.hidden_columns:
            bias = tape.new(tape.gates)
            scan.copy(bias[:fed], weights[2])
            scan.copy(bias[fed:], 0.0)
            for rows, targets in tape.recurrent_rows:
                scan.add(bias[targets], weights[3][rows])
        if takes_input:
            x, weight = _rows(tape, tape.arguments.input), weights[0][:, : tape.input_size].t()
            scan.multiply([Product(_rows(tape, gates)[:, :fed], x, weight, bias[:fed])])
            gates, bias = gates[..., fed:], bias[fed:]
        scan.copy(gates, bias)

    def run(self, memory: Any) -> tuple[Tensor, Sequence[Sequence[Tensor]], Tensor]:
        """Return the output, and the final state of the controller and of the reads."""
        tape, scan, features = self.tape, self.tape.scan, self.buffers[0]
        scan.forward(tape.controller(self.layers, self.interface, self.interface_weight), memory)
        scan.copy(features[..., tape.hidden_size :], self.reads)
        (weight, bias), modes = tape.arguments.output, tape.arguments.modes
        if weight is None:
            output = tape.new(*features.shape)
            scan.copy(output, features)
        else:
            output = tape.new(tape.steps, tape.batch, len(weight))
            scan.multiply([Product(_rows(tape, output), _rows(tape, features), weight.t(), bias)])
        last_rows = [
            layer.carried[-1] if modes is None else scan.take_last(layer.carried, modes)
            for layer in self.layers
        ]
        return output, *tape.read_state(last_rows)


class Backward:
    """Readies the loop back. The memory's run is then built on `grad_reads` and `gradients`."""

    def __init__(
        self,
        tape: Tape,
        buffers: Sequence[Tensor],
        grad_output: Tensor,
        grad_controller: Sequence[Sequence[Tensor]],
        grad_last_reads: Tensor,
    ) -> None:
        self.tape, self.features, self.interface = tape, buffers[0], buffers[1]
        scan, modes, weight = tape.scan, tape.arguments.modes, tape.arguments.output[0]
        *packed, interface_weight = tape.pack_weights(backward=True)
        grad_buffers = tape.allocate()
        self.layers, grad_layers = tape.layers(buffers, packed), tape.layers(grad_buffers, packed)
        self.gradients = loop.Gradients(grad_layers, grad_buffers[1], interface_weight)

        self.grad_output, grad_features = _rows(tape, grad_output), grad_buffers[0]
        if weight is None:
            scan.copy(_rows(tape, grad_features), self.grad_output)
        else:
            scan.multiply([Product(_rows(tape, grad_features), self.grad_output, weight)])
        for grad, masked in zip(grad_layers, tape.masked, strict=True):
            scan.copy(grad.carried, 0.0)
            if masked:
                scan.copy(grad.seen, 0.0)
        last_rows = [grad.carried[-1] for grad in grad_layers]
        if modes is not None:
            last_rows = [tape.new(*row.shape) for row in last_rows]
            for row in last_rows[1:]:
                scan.copy(row, 0.0)
        tape.write_state(last_rows, grad_controller, grad_last_reads)
        if modes is not None:
            for grad, row in zip(grad_layers, last_rows, strict=True):
                scan.put_last(grad.carried, row, modes)
        self.grad_reads = tape.reads(grad_layers)
        scan.add(self.grad_reads, grad_features[..., tape.hidden_size :])
        self.products: list[Product] = []  # all run together, at the end

    def run(self, memory: Any, needed: Arguments) -> Arguments:
        """The gradients, but for the memory's state."""
        tape, gradients = self.tape, self.gradients
        controller = tape.controller(self.layers, self.interface, gradients.interface_weight)
        tape.scan.backward(controller, gradients, memory)
        layers = [
            self._layer_gradients(depth) if any(wanted) else [None] * len(wanted)
            for depth, wanted in enumerate(needed.layers)
        ]
        grad_interface, hidden = _rows(tape, gradients.interface), self.layers[-1].output
        interface = self._linear_gradients(needed.interface, grad_interface, hidden)
        output = self._linear_gradients(needed.output, self.grad_output, self.features)
        input = self._input_gradient() if needed.input else None
        if self.products:
            tape.scan.multiply(self.products)
        state: tuple = [[None] * len(layer) for layer in needed.controller], None
        if needed.reads or any(map(any, needed.controller)):
            state = tape.read_state([grad.carried[0] for grad in gradients.layers])
        return Arguments._make([input, None, None, layers, interface, output, *state, ()])

    def _layer_gradients(self, depth: int) -> Sequence[Tensor]:
        tape, scan, below = self.tape, self.tape.scan, self.tape.below[depth]
        grad = _rows(tape, self.gradients.layers[depth].gates)
        seen = self.layers[depth].seen[: tape.steps]
        x, fed = seen[..., :below], len(tape.arguments.layers[depth][0])
        if depth == 0:  # one product, as either part may be narrow
            x = scan.new_buffer(x, (tape.steps, tape.batch, tape.input_size + below))
            scan.join(x, [tape.arguments.input, seen[..., :below]])
        weight_ih, bias_ih = self._linear_gradients([True], grad[:, :fed], x)
        if not tape.hidden_columns:
            return weight_ih, bias_ih
        weight_hh, bias_hh = tape.new(fed, tape.hidden_size), tape.new(fed)
        hidden = _rows(tape, seen[..., below : below + tape.hidden_size])
        for rows, gates in tape.recurrent_rows:
            self.products.append(Product(weight_hh[rows], grad[:, gates].t(), hidden))
            if gates.start < fed:
                scan.copy(bias_hh[rows], bias_ih[gates])
            else:
                scan.sum_rows(bias_hh[rows], grad[:, gates])
        return weight_ih, weight_hh, bias_ih, bias_hh

    def _linear_gradients(self, wanted: Sequence[bool], grad: Tensor, x: Tensor) -> Sequence:
        """Of the weight and the bias of a linear layer that took `x [T,B,·]`."""
        if not any(wanted):
            return None, None
        weight, bias = self.tape.new(grad.shape[1], x.shape[2]), self.tape.new(grad.shape[1])
        self.products.append(Product(weight, grad.t(), _rows(self.tape, x)))
        self.tape.scan.sum_rows(bias, grad)
        return weight, bias

    def _input_gradient(self) -> Tensor:
        tape = self.tape
        weight = tape.arguments.layers[0][0][:, : tape.input_size]
        grad = tape.new(*tape.arguments.input.shape)
        grad_gates = _rows(tape, self.gradients.layers[0].gates)[:, : len(weight)]
        self.products.append(Product(_rows(tape, grad), grad_gates, weight))
        return grad


def _rows(tape: Tape, sequence: Tensor) -> Tensor:
    """`[T,B,·]` as `[T·B,·]`: a view of any of the tape's buffers, and else perhaps a copy."""
    steps, batch, size = sequence.shape
    if steps > 1 and batch > 1 and sequence.stride(0) != batch * sequence.stride(1):
        sequence = tape.scan.contiguous(sequence)
    return sequence.view(steps * batch, size)
