"""The short way through `step`, for inference on the CPU, where Python is most of a step's cost.

It takes only plain contiguous float32 tensors of the very shapes that it has prepared a launch
for. All else, errors included, is left to the general way.
"""

import functools
import importlib
import math
import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritonmem.backends import load_kernels
from tritonmem.fusion import has_stock_modules
from tritonmem.interception import is_intercepted, is_lazy
from tritonmem.memory.kind import Kind
from tritonmem.scan.arguments import Layout
from tritonmem.scan.weights import weight_shapes
from tritonmem.state import RNNState

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_MOST_KEPT_BYTES = 2**17  # in one of a plan's buffers


def step(
    model: Any, input: Tensor, state: RNNState, reset: Tensor | None
) -> tuple[Tensor, RNNState] | None:
    if torch.is_grad_enabled() or is_intercepted() or torch._C._is_any_autocast_enabled():
        return None
    modules = model._modules  # `Module.__getattr__` would take a fifth of the time
    controller, memory = modules["controller"], modules.get("memory")
    interface, output = modules.get("interface"), modules["output"]
    if (
        memory is None
        or (memory.backend if model.backend == "auto" else model.backend) not in ("auto", "numba")
        or not has_stock_modules(controller, interface, memory, output)
        or controller._forward_pre_hooks
        or (controller.training and controller.dropout)
        or type(state) is not RNNState
        or type(state.memory) is not memory.state_type
        or type(state.controller) is not tuple
        or len(state.controller) != controller.num_layers
    ):
        return None

    count, old = controller.states_per_layer, [state.reads, *vars(state.memory).values()]
    first = len(old)
    for layer in state.controller:
        if type(layer) is not tuple or len(layer) != count:
            return None
        old += layer
    tensors = [input, *map(controller._parameters.get, controller.weight_names)]
    for parameters in interface._parameters, output._parameters:
        tensors += parameters.get("weight"), parameters.get("bias")
    tensors += old
    if not _are_ready(tensors, torch.float32) or input.dim() != 2:
        return None
    if reset is not None:
        if not _are_ready([reset], torch.bool):
            return None
        tensors.append(reset)

    sizes = input.shape[0], model.input_size, output.out_features
    plan = _plan(
        controller.layout,
        controller.hidden_size,
        memory.kind,
        memory.settings,
        sizes,
        reset is not None,
        threading.get_ident(),
    )
    if plan is None or [x.shape for x in tensors] != plan.shapes:
        return None
    result, new = input.new_empty(sizes[0], sizes[2]), [*map(torch.empty_like, old)]
    tensors += result, *new
    for shape in plan.large_buffers:
        tensors.append(load_kernels("numba").scan.new_empty(input, shape))
    plan.launch(tensors)
    layers = [
        tuple(new[first + i * count : first + (i + 1) * count])
        for i in range(controller.num_layers)
    ]
    return result, RNNState(tuple(layers), new[0], memory.state_type(*new[1:first]))


def _are_ready(tensors: list[Any], dtype: torch.dtype) -> bool:
    for x in tensors:
        if not (
            type(x) in _PLAIN_TYPES and x.dtype is dtype and x.is_cpu and x.is_contiguous()
        ) or is_lazy(x):
            return False
    return True


class _Plan(NamedTuple):
    shapes: list[torch.Size]
    launch: Any
    buffers: list[Tensor]  # which the launch writes to, so each thread has its own plan
    large_buffers: list[torch.Size]  # those that each call brings, so that no plan holds much


@functools.lru_cache(maxsize=16)
def _plan(
    layout: Layout,
    hidden_size: int,
    kind: Kind,
    settings: Any,
    sizes: tuple[int, int, int],
    resets: bool,
    thread: int,
) -> _Plan | None:
    """Prepare a launch on stand-ins for the given tensors, the output and the new state."""
    kernels, (batch, input_size, output_size) = load_kernels("numba"), sizes
    streaming = importlib.import_module(f"{kernels.__name__}.streaming")
    read_shape = kind.read_shape(settings)
    read_size, interface_size = math.prod(read_shape), kind.interface_size(settings)
    shapes = [*weight_shapes(layout, input_size + read_size, hidden_size).values()]
    shapes += (interface_size, hidden_size), (interface_size,)
    shapes += (output_size, hidden_size + read_size), (output_size,)
    if not streaming.suits(batch, sum(map(math.prod, shapes))):
        return None

    def rows(*shape: int) -> Tensor:
        return torch.empty(batch, *shape, dtype=torch.float32, device="cpu")

    input, output, interface = rows(input_size), rows(output_size), rows(interface_size)[None]
    weights = [input.new_empty(shape) for shape in shapes]
    reads, new_reads = rows(*read_shape), rows(read_size)[None]
    state = [input.new_empty(shape) for shape in kind.state_shapes(settings, batch)]
    count = layout.num_layers * layout.states_per_layer
    old, new = ([rows(hidden_size) for _ in range(count)] for _ in range(2))
    reset = input.new_empty(batch * resets, dtype=torch.int8)

    module = kind.kernels(kernels)
    record = module.allocate_record(settings, interface, False)
    modes = input.new_empty(1, batch, dtype=torch.int8)
    run = module.Forward(settings, state, interface, modes, record, False, new_reads)
    matrices, biases = ([x for x in weights if x.dim() == rank] for rank in (2, 1))
    linears, states = list(zip(matrices, biases, strict=True)), list(zip(old, new, strict=True))
    model = streaming.Model(
        layout.cell,
        hidden_size,
        linears,
        input,
        reset,
        reads,
        states,
        layout.states_per_layer,
        output,
    )
    given = [input, *weights, reads, *state, *old, *[reset] * resets]
    floats = [interface, *(x for x in record if x.is_floating_point())]
    large = [x for x in floats if x.nbytes > _MOST_KEPT_BYTES]
    kept = [x for x in (interface, modes, *record) if not any(x is other for other in large)]
    launch = streaming.prepare(model, run, [*given, output, new_reads, *run.final, *new, *large])
    return _Plan([x.shape for x in given], launch, kept, [x.shape for x in large])
