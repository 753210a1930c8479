"""The scan's two passes. Whatever can be one product over all T·B rows stays out of the loop."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from tritonmem.scan.arguments import Arguments, flatten_state
from tritonmem.scan.tape import Tape
from tritonmem.scan.weights import unspread
from tritonmem_kernels import loop
from tritonmem_kernels.contract import Product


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
    packed = tape.pack_weights(kernels, backward=False)
    layers = tape.layers(buffers, packed)
    first_rows = tape.join_state(arguments.controller, arguments.reads)
    for depth, (layer, weights) in enumerate(zip(layers, tape.weights, strict=True)):
        layer.carried[0] = first_rows[depth]
        if layer.seen is not layer.carried:
            layer.seen.zero_()
        bias = weights[2] + weights[3] if tape.hidden_columns else weights[1]
        if depth:
            layer.gates.copy_(bias)
        else:
            weight = weights[0][:, : tape.input_size].t()
            scan.multiply([Product(_rows(layer.gates), _rows(arguments.input), weight, bias)])
    if arguments.interface[1] is not None:
        interface.copy_(arguments.interface[1])

    reads = tape.reads(layers)
    memory = start_memory(reads)
    scan.forward(tape.controller(layers, interface, packed[-1]), memory)

    (weight, bias), features = arguments.output, buffers[0]
    features[..., tape.hidden_size :] = reads
    scan.multiply([Product(_rows(output), _rows(features), weight.t(), bias)])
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
    scan, arguments = kernels.scan, tape.arguments
    packed = tape.pack_weights(kernels, backward=True)
    grad_buffers = tape.allocate(kernels)
    layers, grad_layers = tape.layers(buffers, packed), tape.layers(grad_buffers, packed)
    grad_output, grad_features = _rows(grad_output), grad_buffers[0]
    scan.multiply([Product(_rows(grad_features), grad_output, arguments.output[0])])
    last, last_rows = tape.last_rows(), tape.join_state(grad_controller, grad_last_reads)
    for grad, row in zip(grad_layers, last_rows, strict=True):
        if grad.seen is not grad.carried:
            grad.seen.zero_()
        grad.carried.zero_()[last] = row
    grad_reads = tape.reads(grad_layers).add_(grad_features[..., tape.hidden_size :])

    memory = start_memory(grad_reads, grad_buffers[1])
    gradients = loop.Gradients(grad_layers, grad_buffers[1], packed[-1])
    scan.backward(tape.controller(layers, buffers[1], packed[-1]), gradients, memory)

    grad_input, *parameters = _parameter_gradients(
        kernels, tape, layers, buffers[0], gradients, grad_output, needed
    )
    controller: Sequence = [[None] * len(layer) for layer in needed.controller]
    reads = None
    if needed.reads or any(map(any, needed.controller)):
        controller, reads = tape.split_state([grad.carried[0] for grad in grad_layers])
    state = controller, reads, memory.grad_state if memory else ()
    return Arguments._make([grad_input, None, None, *parameters, *state])


def _parameter_gradients(
    kernels: ModuleType,
    tape: Tape,
    layers: Sequence[loop.Layer],
    features: Tensor,
    gradients: loop.Gradients,
    grad_output: Tensor,
    needed: Arguments,
) -> tuple[Tensor | None, list, Sequence, Sequence]:
    """The gradients of the input, the layers, the interface and the output layer."""
    input, products = tape.arguments.input, []

    def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
        """For a linear layer that took `x [T,B,·]`. It is filled at the end."""
        result = grad.new_empty(grad.shape[1], x.shape[2])
        products.append(Product(result, grad.t(), _rows(x)))
        return result

    def layer_gradients(depth: int) -> Sequence[Tensor]:
        grad, seen = _rows(gradients.layers[depth].gates), layers[depth].seen
        below, hidden = tape.below[depth], tape.hidden_columns
        x, bias = seen[: tape.steps, :, :below], grad.sum(0)
        weight_ih = weight_gradient(grad, x if depth else torch.cat([input, x], 2))
        if not hidden:
            return weight_ih, bias
        weight_hh = weight_gradient(grad, seen[: tape.steps, :, below : below + hidden])
        return weight_ih, weight_hh, bias, bias.clone()

    def linear_gradients(wanted: Sequence[bool], grad: Tensor, x: Tensor) -> Sequence:
        return (weight_gradient(grad, x), grad.sum(0)) if any(wanted) else (None, None)

    by_layer = [
        layer_gradients(i) if any(wanted) else None for i, wanted in enumerate(needed.layers)
    ]
    interface = linear_gradients(needed.interface, _rows(gradients.interface), layers[-1].output)
    output = linear_gradients(needed.output, grad_output, features)
    grad_input = None
    if needed.input:
        grad_input = input.new_empty(input.shape)
        weight = tape.weights[0][0][:, : tape.input_size]
        products.append(Product(_rows(grad_input), _rows(gradients.layers[0].gates), weight))
    if products:
        kernels.scan.multiply(products)
    grad_layers = [
        [None] * len(wanted) if grads is None else unspread(tape.layout.cell, grads)
        for grads, wanted in zip(by_layer, needed.layers, strict=True)
    ]
    return grad_input, grad_layers, interface, output


def _rows(sequence: Tensor) -> Tensor:
    """`[T,B,·]` as `[T·B,·]`: a view of any of the tape's buffers."""
    return sequence.flatten(0, 1)
