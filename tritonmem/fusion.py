"""Whether kernels may stand in for a model's submodules.

The scan reads their weights and never calls them. So it would overlook hooks (pruning, the older
`weight_norm`), wrappers (LoRA) and subclasses, and a layer of the wrong size would send it out of
bounds. Such models run step by step.
"""

from typing import Any

import torch
from torch import nn

from tritonmem.controller import BuiltinController
from tritonmem.memory import Memory


def is_stock_memory(memory: Memory) -> bool:
    return _is_stock(memory, Memory) and type(memory).initial_state is Memory.initial_state


def has_stock_modules(controller: Any, interface: Any, memory: Memory | None, output: Any) -> bool:
    return (
        _is_stock(controller, BuiltinController)
        and _is_stock(output, nn.Linear)
        and (memory is None or (is_stock_memory(memory) and _is_stock(interface, nn.Linear)))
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


def _is_stock(module: Any, stock: type[nn.Module]) -> bool:
    """Whether calling `module` runs `stock.forward` and nothing else."""
    return getattr(type(module), "forward", None) is stock.forward and not (
        "forward" in module.__dict__
        or module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )
