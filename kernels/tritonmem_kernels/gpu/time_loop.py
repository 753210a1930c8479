"""A sequence as launches: one each way, or a few a step with cuBLAS's products between them."""

from typing import Any

import torch

from tritonmem_kernels import loop
from tritonmem_kernels.gpu.forms import STEPWISE, Form, choose_form
from tritonmem_kernels.gpu.phases import INTERFACE, Group, Sizes, Stretch, schedule
from tritonmem_kernels.gpu.runs import BackwardRun, ForwardRun, Run
from tritonmem_kernels.gpu.runtime.launch import Arguments, Launch, Programs, prepare
from tritonmem_kernels.gpu.sequence import backward_kernel, forward_kernel


def forward(controller: loop.Controller | None, memory: ForwardRun | None) -> None:
    _all_steps(controller, None, memory)


def backward(
    controller: loop.Controller | None, gradients: loop.Gradients | None, memory: BackwardRun | None
) -> None:
    _all_steps(controller, gradients, memory)


def prepare_steps(memory: Run) -> Launch:
    """Return a function that takes step t of a memory alone, in the direction of its run."""
    device = torch.cuda.device_of(memory.call.interface)
    with device:
        launches = _prepare(STEPWISE, None, None, memory)

    def step(t: int) -> None:
        with device:
            for launch in launches:
                launch(t)

    return step


def _all_steps(controller: Any, gradients: Any, memory: Any) -> None:
    like = (controller or memory.call).interface
    form = _form(like.shape[1], controller, memory)
    order = range(len(like))[:: -1 if _goes_back(gradients, memory) else 1]
    with torch.cuda.device_of(like):
        launches = _prepare(form, controller, gradients, memory)
        for t in order[:1] if form.whole else order:
            for launch in launches:
                launch(t)


def _prepare(form: Form, controller: Any, gradients: Any, memory: Any) -> list[Launch]:
    """The launches of a step, or the one of the whole sequence."""
    steps, rows, _ = (controller or memory.call).interface.shape
    back, sizes = _goes_back(gradients, memory), controller and _sizes(controller)
    controlling = controller and _controller_arguments(controller, gradients, sizes)
    remembering = memory and memory.arguments(form.whole)

    def launch_of(group: Group) -> Launch:
        if not group.programs:
            return _cublas_product(group.stretch, controller, gradients)
        shares = [Arguments({"steps": steps}, {"STRETCH": group.stretch})]
        shares += [controlling] * group.controls + [remembering] * group.remembers
        programs = Programs(rows, group.programs, group.warps, group.registers)
        return prepare(backward_kernel if back else forward_kernel, programs, *shares)

    return [*map(launch_of, schedule(sizes, memory and memory.stages(), form, back))]


def _goes_back(gradients: loop.Gradients | None, memory: Run | None) -> bool:
    return gradients is not None or isinstance(memory, BackwardRun)


def _form(rows: int, controller: loop.Controller | None, memory: Run | None) -> Form:
    parts = memory.grid.parts if memory else 1
    if controller is None:
        return choose_form(rows, parts, [], 0)
    layer_weights = [layer.weight.numel() for layer in controller.layers]
    return choose_form(rows, parts, layer_weights, controller.interface_weight.numel())


def _cublas_product(
    stretch: Stretch, controller: loop.Controller, gradients: loop.Gradients | None
) -> Launch:
    buffers, (kind,), (depth,) = gradients or controller, stretch.kinds, stretch.numbers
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
