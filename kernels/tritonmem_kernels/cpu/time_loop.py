"""The time loop. Numba compiles it, and each thread takes its own `rows` through every step.

The kernels it is given:

    product(out, x, weight)                  out += x @ weight, with `weight` from `scan.pack`
    add_masked(out, x, mask)                 out += x * mask, and no NaN passes a mask of 0
    cell(kind, gates, old, new, output)      fills `new` and `output`
    cell_backward(kind, gates, old, grad_new, grad_output, grad_gates, grad_old)
                                             fills `grad_gates` and adds to `grad_old`
    step(memory, t, b)                       one memory step of a batch row, forward or backward

Matrices are `[rows, columns]` with unit stride between columns, and may have no columns.
"""

from collections.abc import Callable
from typing import Any

from tritonmem_kernels.loop import Controller, Gradients

Kernel = Callable[..., None]


def forward(
    product: Kernel,
    add_masked: Kernel,
    cell: Kernel,
    step: Kernel,
    controller: Controller,
    memory: Any,
    rows: slice,
) -> None:
    layers = controller.layers
    for t in range(len(controller.interface)):
        below = controller.read_size
        for depth in range(len(layers)):
            layer, mask = layers[depth], controller.masks[depth]
            seen, gates = layer.seen[t, rows], layer.gates[t, rows]
            if len(mask):
                add_masked(seen, layer.carried[t, rows], mask[t, rows])
            product(gates, seen[:, : below + controller.hidden_columns], layer.weight)
            new = layer.carried[t + 1, rows][:, below:]
            cell(controller.cell, gates, seen[:, below:], new, layer.output[t, rows])
            below = controller.hidden_size
        hidden = layers[len(layers) - 1].output[t, rows]
        product(controller.interface[t, rows], hidden, controller.interface_weight)
        for b in range(rows.start, rows.stop):
            step(memory, t, b)


def backward(
    product: Kernel,
    add_masked: Kernel,
    cell_backward: Kernel,
    step: Kernel,
    controller: Controller,
    gradients: Gradients,
    memory: Any,
    rows: slice,
) -> None:
    steps, top = len(controller.interface), len(controller.layers) - 1
    for t in range(steps - 1, -1, -1):
        for b in range(rows.start, rows.stop):
            step(memory, t, b)
        grad_hidden = gradients.layers[top].output[t, rows]
        product(grad_hidden, gradients.interface[t, rows], gradients.interface_weight)
        for depth in range(top, -1, -1):
            layer, grad = controller.layers[depth], gradients.layers[depth]
            below = controller.hidden_size if depth else controller.read_size
            grad_seen, grad_gates = grad.seen[t, rows], grad.gates[t, rows]
            cell_backward(
                controller.cell,
                layer.gates[t, rows],
                layer.seen[t, rows][:, below:],
                grad.carried[t + 1, rows][:, below:],
                grad.output[t, rows],
                grad_gates,
                grad_seen[:, below:],
            )
            product(grad_seen[:, : below + controller.hidden_columns], grad_gates, grad.weight)
            mask = controller.masks[depth]
            if len(mask):
                add_masked(grad.carried[t, rows], grad_seen, mask[t, rows])
