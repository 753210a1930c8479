"""`step` without gradients on the CPU, once a step like it has been checked and prepared.

Python is most of a small step's cost, so this only gathers the tensors, and their guard stands in
for the checks. It runs the scan's own plan. All else, errors included, is left to the general way.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from tritonmem.execution import in_place
from tritonmem.execution.select import is_all_stock
from tritonmem.ops.backends import load_kernels
from tritonmem.ops.operation import Inputs, Settings
from tritonmem.scan.arguments import parse_state
from tritonmem.scan.op import ScanOp
from tritonmem.state import RNNState
from tritonmem_kernels.torch_internals import (
    any_autocast_is_on,
    own_parameters,
    submodules,
    transform_is_active,
)


def repeat_step(
    model: Any, input: Any, state: Any, reset: Any, overwrite: bool
) -> tuple[Tensor, RNNState] | None:
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or type(state) is not RNNState:
        return None
    modules, resets = submodules(model), reset is not None
    memory: Any = modules.get("memory")
    controller, interface, output = (
        modules["controller"],
        modules.get("interface"),
        modules["output"],
    )
    if (
        not is_all_stock(controller, interface, memory, output, resets)
        or (controller.dropout and controller.training)
        or (memory.backend if model.backend == "auto" else model.backend) not in ("auto", "numba")
        or any_autocast_is_on()
        or transform_is_active()
        or type(input) is not Tensor
        or not input.is_cpu
        or type(state.memory) is not memory.state_type
        or type(state.controller) is not tuple
        or len(state.controller) != controller.num_layers
    ):
        return None

    layout = controller.layout
    tensors: list[Any] = [input]
    if resets:
        if type(reset) is not Tensor or reset.dtype is not torch.bool:
            return None
        tensors.append(reset.to(torch.int8))
    tensors += map(own_parameters(controller).get, controller.weight_names)
    for parameters in own_parameters(interface), own_parameters(output):
        tensors += parameters.get("weight"), parameters.get("bias")
    for layer in state.controller:
        if type(layer) is not tuple or len(layer) != layout.states_per_layer:
            return None
        tensors += layer
    tensors += state.reads, *vars(state.memory).values()
    if overwrite and not in_place.claim(memory, tensors, "numba"):
        return None

    kernels = load_kernels("numba")
    call = memory.scan_op, kernels, layout + memory.settings, resets, overwrite
    results = kernels.repeat(_plan_forward, tensors, *call) or _first_repeat(tensors, *call)
    if results is None:
        return None
    layers, reads, stored = parse_state(results, layout)
    return stored[-1], RNNState(layers, reads, memory.state_type(*stored[:-1]))


def _first_repeat(
    tensors: Inputs,
    op: ScanOp,
    kernels: ModuleType,
    settings: Settings,
    resets: bool,
    in_place: bool,
) -> Any:
    """The general way has checked tensors like these if it has prepared the scan for them."""
    if not all(isinstance(x, Tensor) for x in tensors):
        return None
    inputs = _as_scan_inputs(tensors, resets)
    if not kernels.is_prepared(op.plan_forward, inputs, kernels, settings, False, in_place):
        return None
    return kernels.run(_plan_forward, tensors, op, kernels, settings, resets, in_place)


def _plan_forward(
    tensors: Inputs,
    op: ScanOp,
    kernels: ModuleType,
    settings: Settings,
    resets: bool,
    in_place: bool,
) -> list[Tensor]:
    """The state, then the output. The time axis comes and goes here, where views are free."""
    inputs = _as_scan_inputs(tensors, resets)
    sequence, *state = op.plan_forward(inputs, kernels, settings, False, in_place)
    output = kernels.scan.new_empty(sequence, sequence.shape[1:])
    kernels.scan.copy(output, sequence[0])
    return [*state, output]


def _as_scan_inputs(tensors: Inputs, resets: bool) -> Inputs:
    return [tensors[0][None], tensors[1][None] if resets else None, None, *tensors[1 + resets :]]
