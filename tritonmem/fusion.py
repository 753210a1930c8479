"""Putting the scan in the place of a model's submodules, where that changes nothing.

The scan reads their weights and never calls them. So it would overlook `hooks`, wrappers (LoRA) and
subclasses, and a layer of the wrong size would send it out of bounds. Such models run step by step.
"""

from typing import Any

import torch
from torch import Tensor, nn

from tritonmem.controller import BuiltinController
from tritonmem.hooks import has_global_hooks, has_hooks, has_step_hooks
from tritonmem.memory.base import Memory
from tritonmem.precision import autocast_dtype, cast
from tritonmem.reference.rnn import Parts
from tritonmem.scan.arguments import flatten_state, parse_state
from tritonmem.scan.op import BARE_SCAN


def is_stock_memory(memory: Memory) -> bool:
    return (
        _is_stock(memory, Memory)
        and type(memory).initial_state is Memory.initial_state
        and not has_global_hooks()
    )


def has_stock_modules(controller: Any, interface: Any, memory: Memory | None, output: Any) -> bool:
    return (
        _has_forward_of(controller, BuiltinController)
        and not has_step_hooks(controller)
        and _is_stock(output, nn.Linear)
        and (
            not has_global_hooks()
            if memory is None
            else is_stock_memory(memory) and _is_stock(interface, nn.Linear)
        )
    )


def scan_weights(model: Any, memory: Memory | None, device: torch.device) -> list[Any] | None:
    """The weights in the scan's order, or None if the scan cannot run this model."""
    controller, interface, output = model.controller, model.interface, model.output
    if not has_stock_modules(controller, interface, memory, output):
        return None
    hidden_size, read_size = controller.hidden_size, 0 if memory is None else memory.read_size
    weights, shapes = controller.weights(), list(controller.weight_shapes)
    if memory is not None:
        weights += [interface.weight, interface.bias]
        shapes += [(memory.interface_size, hidden_size), (memory.interface_size,)]
    weights += [output.weight, output.bias]
    shapes += [(output.out_features, hidden_size + read_size), (output.out_features,)]

    if controller.input_size != model.input_size + read_size:
        return None
    for weight, shape in zip(weights, shapes, strict=True):
        if weight is None or weight.shape != shape or weight.device != device:
            return None
    if memory is None:
        weights[-2:-2] = None, None
    return weights


def run_scan(
    controller: BuiltinController,
    memory: Memory | None,
    weights: list[Any],
    backend: str,
    input: Tensor,
    state: Parts,
    modes: Tensor | None,
) -> tuple[Tensor, Parts]:
    dtype, output_dtype = state[1].dtype, weights[-1].dtype
    if dtype != torch.float64:
        output_dtype = autocast_dtype(input.device) or output_dtype
    weights = [x if x is None else cast(x, dtype) for x in weights]
    dropout = controller.draw_dropout(input.shape[0], state[1])

    layout = controller.layout
    inputs = [cast(input, dtype), modes, dropout, *weights, *flatten_state(*state)]
    if memory is None:
        output, *final = BARE_SCAN(inputs, layout, backend)
    else:
        output, *final = memory.scan_op(inputs, (*layout, *memory.settings), backend)
    return cast(output, output_dtype), parse_state(final, layout)


def _is_stock(module: Any, stock: type[nn.Module]) -> bool:
    """Whether calling `module` runs `stock.forward` and nothing else."""
    return _has_forward_of(module, stock) and not has_hooks(module)


def _has_forward_of(module: Any, stock: type[nn.Module]) -> bool:
    return (
        getattr(type(module), "forward", None) is stock.forward and "forward" not in module.__dict__
    )
