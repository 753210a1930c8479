"""A sequence as launches: one each way, or a few a step with cuBLAS's products between them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tritonmem_kernels import loop
from tritonmem_kernels.contract import Product
from tritonmem_kernels.gpu.forms import Form, choose_form
from tritonmem_kernels.gpu.phases import INTERFACE, STAGE, Phase, Sizes, controller_phases, join
from tritonmem_kernels.gpu.run import BackwardRun, ForwardRun, Run
from tritonmem_kernels.gpu.runtime.launch import Launch, Programs, prepare
from tritonmem_kernels.gpu.runtime.tiling import FEW_WARPS, MAX_REGISTERS
from tritonmem_kernels.gpu.sequence import Plan, backward_kernel, forward_kernel


def new_empty(like: Tensor, shape: Sequence[int]) -> Tensor:
    return like.new_empty(shape)


def pack(weights: Sequence[Sequence[Tensor]], backward: bool) -> list[Tensor]:
    """Dense, with a row for each number of the product's input."""
    if backward:
        return [torch.cat([*x], 1) if len(x) > 1 else x[0].contiguous() for x in weights]
    return [torch.cat([block.T for block in blocks]) for blocks in weights]


def multiply(products: Sequence[Product]) -> None:
    for out, x, weight, bias in products:
        if bias is None:
            torch.mm(x, weight, out=out)
        else:
            torch.addmm(bias, x, weight, out=out)


def forward(controller: loop.Controller | None, memory: ForwardRun | None) -> None:
    _run(forward_kernel, controller, None, memory)


def backward(
    controller: loop.Controller | None, gradients: loop.Gradients | None, memory: BackwardRun | None
) -> None:
    _run(backward_kernel, controller, gradients, memory)


def _run(kernel: Any, controller: Any, gradients: Any, memory: Any) -> None:
    like, back = (controller or memory).interface, kernel is backward_kernel
    steps, rows, _ = like.shape
    form = _form(rows, controller, memory)
    stages, remembering = (memory.phases(), memory.arguments(form.whole)) if memory else ([], {})
    control, controlling = _control(controller, gradients, form) if controller else ([], {})

    def launch_of(phases: list[Phase]) -> Launch:
        kinds, numbers, programs, _ = zip(*phases, strict=True)
        if programs == (0,):
            return _cublas_product(phases[0], controller, gradients)
        # What a launch does not use is left out, so that other models can share its kernel.
        arguments = {"steps": steps} | (controlling if set(kinds) != {STAGE.value} else {})
        warps, registers = FEW_WARPS, MAX_REGISTERS
        if STAGE.value in kinds:
            arguments |= remembering
            warps, registers = memory.grid.tiling.warps, memory.grid.tiling.registers
        arguments["PLAN"] = Plan(kinds, numbers, form.whole, 32 * warps)
        parts = programs[0] if len(phases) == 1 else 1
        return prepare(kernel, Programs(rows, parts, warps, registers), arguments)

    order = range(steps)[::-1] if back else range(steps)
    with torch.cuda.device_of(like):
        launches = [*map(launch_of, join(stages + control[::-1] if back else control + stages))]
        for t in order[:1] if form.whole else order:
            for launch_step in launches:
                launch_step(t)


def _form(rows: int, controller: loop.Controller | None, memory: Run | None) -> Form:
    parts = memory.grid.parts if memory else 1
    if controller is None:
        return choose_form(rows, parts, [], 0)
    layer_weights = [layer.weight.numel() for layer in controller.layers]
    return choose_form(rows, parts, layer_weights, controller.interface_weight.numel())


def _control(
    controller: loop.Controller, gradients: loop.Gradients | None, form: Form
) -> tuple[list[Phase], dict[str, Any]]:
    """The controller's phases forward, and its share of a sequence kernel's arguments."""
    layers, masks = tuple(controller.layers), tuple(controller.masks)
    sizes = Sizes(
        cell=controller.cell,
        layers=len(layers),
        hidden=controller.hidden_size,
        reads=controller.read_size,
        state=layers[0].carried.shape[2] - controller.read_size,
        recurrent=controller.hidden_columns,
        gates=layers[0].gates.shape[2],
        interface=controller.interface.shape[2],
    )
    arguments = {
        "controller": (layers, masks, controller.interface, controller.interface_weight),
        "gradients": gradients and (tuple(gradients.layers), gradients.interface),
        "SIZES": sizes,
    }
    return controller_phases(sizes, [len(mask) > 0 for mask in masks], form), arguments


def _cublas_product(
    phase: Phase, controller: loop.Controller, gradients: loop.Gradients | None
) -> Launch:
    buffers = gradients or controller
    layer = buffers.layers[phase.number]
    if phase.kind == INTERFACE.value:
        x, out, weight = layer.output, buffers.interface, buffers.interface_weight
    else:
        below = controller.hidden_size if phase.number else controller.read_size
        x, out, weight = (
            layer.seen[..., : below + controller.hidden_columns],
            layer.gates,
            layer.weight,
        )
    if gradients:
        x, out = out, x
    xs, outs = x.unbind(), out.unbind()
    return lambda t: outs[t].addmm_(xs[t], weight)
