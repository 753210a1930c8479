"""A chain's backward pass, as a function that takes one step back at a time."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from tritonmem.ops.gradients import differentiate, with_zeros
from tritonmem.ops.kind import Kind, traced_entries
from tritonmem.ops.operation import Inputs, Settings
from tritonmem.ops.signatures import signatures
from tritonmem.ops.step import StepOp
from tritonmem.precision import without_autocast

# (t, the reads' gradient) → the gradient of the step's input and, at step 0, those of the state
Step = Callable[[int, Tensor], tuple[Tensor, Sequence[Tensor | None]]]


class Kept(NamedTuple):
    settings: Settings
    modes: Tensor | None
    state: Sequence[Tensor]  # the given one
    record: Sequence[Tensor]


def on_kernels(
    kernels: ModuleType, kind: Kind, kept: Kept, interface: Tensor, grads: Sequence[Tensor]
) -> Step:
    """`grads` is of the final state, and then of any trace."""
    record = [x.contiguous() for x in kept.record]  # as it was, before any hook
    tensors = [interface.contiguous(), kept.modes, *kept.state, *record, *grads]
    (grad_reads, grad_interface, *grad_state), launch = kernels.start(
        _plan_backward, tensors, kernels, kind, kept.settings, len(grads)
    )
    incoming, outgoing = grad_reads.unbind(), grad_interface.unbind()

    def step(t: int, grad: Tensor) -> tuple[Tensor, Sequence[Tensor | None]]:
        incoming[t].copy_(grad)
        launch(t)
        return outgoing[t], grad_state

    return step


def _plan_backward(
    tensors: Inputs, kernels: ModuleType, kind: Kind, settings: Settings, grads: int
) -> tuple[list[Tensor | None], Any]:
    (interface, modes, *rest), description = tensors, kind.describe(settings)
    state, record = rest[: len(description.state)], rest[len(description.state) : -grads]
    grad_reads = kernels.scan.new_buffer(interface, (*interface.shape[:2], description.read_size()))
    grad = kernels.scan.new_empty(interface, interface.shape)
    run, grad_state = kind.backward_run(
        kernels, description, state, (interface, modes, grad_reads), record, rest[-grads:], grad
    )
    return [grad_reads, grad, *grad_state], run


def by_reference(
    op: StepOp, kept: Kept, inputs: Sequence[Tensor], layer: Inputs, grads: Sequence[Tensor]
) -> Step:
    """A way back that can itself be differentiated, with a copy of the memory for each step."""
    settings, modes, state, record = kept
    description, steps = op.kind.describe(settings), []
    with torch.enable_grad(), without_autocast(inputs[0].device):
        for t, x in enumerate(inputs):
            given = [linear(x, *layer) if layer else x, None if modes is None else modes[t], *state]
            steps.append((given, [entry[t : t + 1] for entry in record]))
            state = op.reference(given, settings, steps[-1][1])[1:]
    grad_state, grad_traced = list(grads[: len(state)]), grads[len(state) :]

    def step(t: int, grad: Tensor) -> tuple[Tensor, Sequence[Tensor | None]]:
        given, saved = steps[t]

        def outputs(given: Inputs) -> list[Tensor]:
            reads, *new = op.reference(given, settings, saved)
            return [reads, *new, *(traced_entries(description, new) if grad_traced else ())]

        needed = [x is not None and x.requires_grad for x in given]
        incoming = [grad, *grad_state, *(x[t] for x in grad_traced)]
        found = iter(differentiate(outputs, given, incoming, needed))
        interface, _, *old = (next(found) if wanted else None for wanted in needed)
        interface, *grad_state[:] = with_zeros(
            [interface, *old], signatures([given[0], *given[2:]])
        )
        return interface, grad_state

    return step


def through_layer(inner: Step, inputs: Tensor | Sequence[Tensor], weight: Tensor) -> Step:
    """On through the interface layer, whose weight's and bias's gradients follow the state's."""
    grads: list[Tensor] = []

    def step(t: int, grad_reads: Tensor) -> tuple[Tensor, Sequence[Tensor | None]]:
        grad, grad_state = inner(t, grad_reads)
        grads.append(grad)
        with without_autocast(weight.device):
            if t == 0:
                rows = torch.cat(grads[::-1])
                grad_state = [*grad_state, rows.t().mm(torch.cat([*inputs])), rows.sum(0)]
            return grad.mm(weight), grad_state

    return step
