"""The one place that picks a call's way through a model.

Fused code reads a submodule's weights or settings, and never calls it. So it would overlook hooks,
wrappers (LoRA) and subclasses, and a layer of the wrong size would send it out of bounds. Each
submodule is fused only where that changes nothing:

    scan       the controller, the interface layer and the memory, and the output layer if it can be
    stepwise   a Python loop that calls the controller, and for the memory:
                 chain    one run of its kernels, updated in place and replayed; it includes the
                          interface layer if it can, which the loop otherwise calls
                 op       its fused step, with a copy each time: for a compiler, or a single step
                 module   the module itself
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tritonmem.controller import BuiltinController
from tritonmem.execution.hooks import has_step_hooks
from tritonmem.memory.fused import FusedMemory
from tritonmem.ops.backends import is_direct
from tritonmem.precision import autocast_dtype
from tritonmem.scan.weights import linear_shapes
from tritonmem_kernels.torch_internals import are_plain, has_global_hooks, has_hooks


class Access(Enum):
    """How the Python loop steps the memory."""

    CHAIN = "chain"
    OP = "op"
    MODULE = "module"


class Path(NamedTuple):
    weights: list[Any] | None  # the scan's, in its order; None to run stepwise
    access: Access | None = None  # if stepwise, and there is a memory
    interface: Sequence[Tensor] = ()  # that layer's weight and bias, if a chain includes it

    def includes_output(self) -> bool:
        return self.weights is not None and self.weights[-1] is not None


def choose_path(model: Any, input: Tensor, state: Any, resets: bool, backend: str) -> Path:
    """For a checked `input [T,B,·]` and `state` of the memory."""
    controller, interface, memory = model.controller, model.interface, model.memory
    if _can_scan(controller, interface, memory, resets):
        weights = _scan_weights(model, input)
        if weights is not None:
            return Path(weights)
    if memory is None:
        return Path(None)
    if not _can_fuse(memory, resets):
        return Path(None, Access.MODULE)
    if not is_direct([input, *state], backend) or input.shape[0] == 1:
        return Path(None, Access.OP)
    layer = _linear_weights(interface, model.hidden_size, input, memory.interface_size)
    # In any other precision the layer is called, or a single step would round differently.
    is_exact = all(x.dtype == torch.float32 for x in layer) and not autocast_dtype(input.device)
    return Path(None, Access.CHAIN, layer if is_exact and are_plain(layer) else ())


def _can_scan(controller: Any, interface: Any, memory: Any, resets: bool) -> bool:
    return (
        _has_forward_of(controller, BuiltinController)
        and not has_step_hooks(controller)
        and (
            not has_global_hooks()
            if memory is None
            else _can_fuse(memory, resets) and _is_stock(interface, nn.Linear)
        )
    )


def is_all_stock(controller: Any, interface: Any, memory: Any, output: Any, resets: bool) -> bool:
    """Whether the scan is the whole call, if only the weights fit."""
    return (
        _can_fuse(memory, resets)
        and _is_stock(controller, BuiltinController)
        and _is_stock(interface, nn.Linear)
        and _is_stock(output, nn.Linear)
    )


def _is_stock(module: Any, stock: type[nn.Module]) -> bool:
    """Whether calling `module` runs `stock.forward`, and no hook of its own."""
    return _has_forward_of(module, stock) and not has_hooks(module)


def _can_fuse(memory: Any, resets: bool) -> bool:
    return (
        _is_stock(memory, FusedMemory)
        and not has_global_hooks()
        and not (resets and memory.overrides_initial_state())
    )


def _scan_weights(model: Any, input: Tensor) -> list[Any] | None:
    controller, interface, memory = model.controller, model.interface, model.memory
    hidden_size, read_size = controller.hidden_size, 0 if memory is None else memory.read_size
    weights = controller.weights()
    if controller.input_size != model.input_size + read_size:
        return None
    if not _fit(weights, controller.weight_shapes, input):
        return None
    commands: list[Any] = [None, None]
    if memory is not None:
        commands = _linear_weights(interface, hidden_size, input, memory.interface_size)
    output = _linear_weights(model.output, hidden_size + read_size, input) or [None, None]
    return weights + commands + output if commands else None


def _linear_weights(layer: Any, inputs: int, input: Tensor, outputs: int = 0) -> list[Any]:
    """Its weight and bias, if they can stand in for it; else nothing."""
    if not _is_stock(layer, nn.Linear):
        return []
    weights, shapes = (
        [layer.weight, layer.bias],
        linear_shapes(outputs or layer.out_features, inputs),
    )
    return weights if _fit(weights, shapes, input) else []


def _fit(weights: list[Any], shapes: list[tuple[int, ...]], input: Tensor) -> bool:
    device = input.device
    for weight, shape in zip(weights, shapes, strict=True):
        if weight is None or weight.shape != shape or weight.device != device:
            return False
    return True


def _has_forward_of(module: Any, stock: type[nn.Module]) -> bool:
    return (
        getattr(type(module), "forward", None) is stock.forward and "forward" not in module.__dict__
    )
