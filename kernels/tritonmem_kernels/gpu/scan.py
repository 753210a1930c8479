"""A sequence as launches: one each way, or a few a step with cuBLAS's products between them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tritonmem_kernels import loop
from tritonmem_kernels.contract import Product
from tritonmem_kernels.gpu.forms import Form, choose_form
from tritonmem_kernels.gpu.phases import INTERFACE, Group, Plan, Sizes, schedule
from tritonmem_kernels.gpu.run import BackwardRun, ForwardRun, Run
from tritonmem_kernels.gpu.runtime.launch import Arguments, Launch, Programs, prepare
from tritonmem_kernels.gpu.sequence import backward_kernel, forward_kernel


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
    form, sizes = _form(rows, controller, memory), controller and _sizes(controller)
    controlling = controller and _controller_arguments(controller, gradients, sizes)
    remembering = memory and memory.arguments(form.whole)

    def launch_of(group: Group) -> Launch:
        if not group.programs:
            return _cublas_product(group.plan, controller, gradients)
        shares = [controlling] * group.controls + [remembering] * group.remembers
        programs = Programs(rows, group.programs, group.warps, group.registers)
        return prepare(kernel, programs, Arguments({"steps": steps}, {"PLAN": group.plan}), *shares)

    order = range(steps)[::-1] if back else range(steps)
    with torch.cuda.device_of(like):
        launches = [*map(launch_of, schedule(sizes, memory and memory.stages(), form, back))]
        for t in order[:1] if form.whole else order:
            for launch_step in launches:
                launch_step(t)


def _form(rows: int, controller: loop.Controller | None, memory: Run | None) -> Form:
    parts = memory.grid.parts if memory else 1
    if controller is None:
        return choose_form(rows, parts, [], 0)
    layer_weights = [layer.weight.numel() for layer in controller.layers]
    return choose_form(rows, parts, layer_weights, controller.interface_weight.numel())


def _cublas_product(
    plan: Plan, controller: loop.Controller, gradients: loop.Gradients | None
) -> Launch:
    buffers, (kind,), (depth,) = gradients or controller, plan.kinds, plan.numbers
    layer = buffers.layers[depth]
    if kind == INTERFACE.value:
        x, out, weight = layer.output, buffers.interface, buffers.interface_weight
    else:
        below = controller.hidden_size if depth else controller.read_size
        x = layer.seen[..., : below + controller.hidden_columns]
        out, weight = layer.gates, layer.weight
    if gradients:
        x, out = out, x
    xs, outs = x.unbind(), out.unbind()
    return lambda t: outs[t].addmm_(xs[t], weight)


def _sizes(controller: loop.Controller) -> Sizes:
    first = controller.layers[0]
    return Sizes(
        cell=controller.cell,
        layers=len(controller.layers),
        hidden=controller.hidden_size,
        reads=controller.read_size,
        state=first.carried.shape[2] - controller.read_size,
        recurrent=controller.hidden_columns,
        gates=first.gates.shape[2],
        interface=controller.interface.shape[2],
        masked=tuple(mask.shape[0] > 0 for mask in controller.masks),
    )


def _controller_arguments(
    controller: loop.Controller, gradients: loop.Gradients | None, sizes: Sizes
) -> Arguments:
    interface = controller.interface, controller.interface_weight
    variables: dict[str, Any] = {
        "controller": (tuple(controller.layers), tuple(controller.masks), *interface)
    }
    if gradients:
        variables["gradients"] = tuple(gradients.layers), gradients.interface
    return Arguments(variables, {"SIZES": sizes})
