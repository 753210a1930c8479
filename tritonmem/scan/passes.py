"""The scan's two passes. Whatever can be one product over all T·B rows stays out of the loop."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from torch import Tensor

from tritonmem.scan.arguments import Arguments, flatten_state
from tritonmem.scan.tape import Tape
from tritonmem.scan.weights import split_gradients
from tritonmem_kernels import loop


def forward(
    kernels: ModuleType,
    tape: Tape,
    buffers: Sequence[Tensor],
    start_memory: Callable[[Tensor], Any],
    output: Tensor,
) -> list[Tensor]:
    """Fill `buffers` and `output`, and return the final state.

    `start_memory(reads)` gives the back end's `Forward`, or None.
    """
    scan, arguments, interface = kernels.scan, tape.arguments, buffers[1]
    weights = tape.join_weights()
    layers = tape.layers(buffers, [scan.pack(joined.carried.t()) for joined in weights])
    first_rows = tape.join_state(arguments.controller, arguments.reads)
    for layer, joined, row in zip(layers, weights, first_rows, strict=True):
        layer.carried[0] = row
        layer.gates.copy_(joined.bias)
        if layer.seen is not layer.carried:
            layer.seen.zero_()
    scan.add_product(_rows(layers[0].gates), _rows(arguments.input), weights[0].input.t())
    if arguments.interface[1] is not None:
        interface.copy_(arguments.interface[1])

    reads = tape.reads(layers)
    memory = start_memory(reads)
    scan.forward(tape.controller(layers, interface, scan.pack(tape.interface_weight().t())), memory)

    weight, bias = arguments.output
    output.copy_(bias)
    scan.add_product(_rows(output), _rows(buffers[0]), weight[:, : tape.hidden_size].t())
    scan.add_product(_rows(output), _rows(reads), weight[:, tape.hidden_size :].t())
    last = tape.last_rows()
    controller, last_reads = tape.split_state([layer.carried[last] for layer in layers])
    return flatten_state(controller, last_reads, () if memory is None else memory.final)


def backward(
    kernels: ModuleType,
    tape: Tape,
    buffers: Sequence[Tensor],
    start_memory: Callable[[Tensor, Tensor], Any],
    grad_output: Tensor,
    grad_controller: Sequence[Sequence[Tensor]],
    grad_last_reads: Tensor,
    needed: Arguments,
) -> Arguments:
    """`start_memory(grad_reads, grad_interface)` gives the back end's `Backward`, or None."""
    scan, arguments, hidden_size = kernels.scan, tape.arguments, tape.hidden_size
    weights = tape.join_weights()
    packed = [scan.pack(joined.carried) for joined in weights]
    layers = tape.layers(buffers, packed)
    grad_buffers = tape.allocate(kernels)
    grad_layers = tape.layers(grad_buffers, packed)
    grad_hidden, grad_interface = grad_buffers[0].zero_(), grad_buffers[1]
    last, last_rows = tape.last_rows(), tape.join_state(grad_controller, grad_last_reads)
    for grad, row in zip(grad_layers, last_rows, strict=True):
        if grad.seen is not grad.carried:
            grad.seen.zero_()
        grad.carried.zero_()[last] = row

    grad_output, grad_reads = _rows(grad_output.contiguous()), tape.reads(grad_layers)
    scan.add_product(_rows(grad_hidden), grad_output, arguments.output[0][:, :hidden_size])
    scan.add_product(_rows(grad_reads), grad_output, arguments.output[0][:, hidden_size:])

    memory = start_memory(grad_reads, grad_interface)
    interface_weight = scan.pack(tape.interface_weight())
    scan.backward(
        tape.controller(layers, buffers[1], interface_weight),
        loop.Gradients(grad_layers, grad_interface, interface_weight),
        memory,
    )

    def weight_gradient(grad: Tensor, *inputs: Tensor) -> Tensor:
        """For a linear layer that took `inputs`, side by side."""
        sizes = [x.shape[-1] for x in inputs]
        result = grad.new_zeros(grad.shape[1], sum(sizes))
        for columns, x in zip(result.split_with_sizes(sizes, 1), inputs, strict=True):
            scan.add_product(columns, grad.t(), _rows(x))
        return result

    def layer_gradients(depth: int) -> Sequence[Tensor | None]:
        if not any(needed.layers[depth]):
            return [None] * len(needed.layers[depth])
        grad, below = _rows(grad_layers[depth].gates), tape.below[depth]
        seen = layers[depth].seen[: tape.steps]
        weight_ih = weight_gradient(grad, *[arguments.input] * (depth == 0), seen[..., :below])
        weight_hh = None
        if tape.hidden_columns:
            weight_hh = weight_gradient(grad, seen[..., below : below + hidden_size])
        return split_gradients(tape.layout.cell, weight_ih, weight_hh, grad.sum(0))

    def linear_gradients(wanted: Sequence[bool], grad: Tensor, *inputs: Tensor) -> Sequence:
        return (weight_gradient(grad, *inputs), grad.sum(0)) if any(wanted) else (None, None)

    grad_input = None
    if needed.input:
        grad_input = grad_output.new_zeros(arguments.input.shape)
        scan.add_product(_rows(grad_input), _rows(grad_layers[0].gates), weights[0].input)
    return Arguments(
        grad_input,
        None,
        None,
        [layer_gradients(depth) for depth in range(len(layers))],
        linear_gradients(needed.interface, _rows(grad_interface), buffers[0]),
        linear_gradients(needed.output, grad_output, buffers[0], tape.reads(layers)),
        *tape.split_state([grad.carried[0] for grad in grad_layers]),
        () if memory is None else memory.grad_state,
    )


def _rows(sequence: Tensor) -> Tensor:
    """`[T,B,·]` as `[T·B,·]`: a view of any of the tape's buffers."""
    return sequence.flatten(0, 1)
