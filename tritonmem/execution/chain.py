"""One run of a memory's kernels, taken a step at a time, with the user's Python between steps.

The memory stays inside the run, as in the scan. Each step is an autograd node, which gives the next
an empty link where the state would go. So the nodes go back in order, and each hands the way back
to the one before, on the link's gradient. Only the last node gives out the state.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from tritonmem.execution import way_back
from tritonmem.execution.request import Request
from tritonmem.memory.fused import FusedMemory
from tritonmem.ops.backends import kernels_for
from tritonmem.ops.gradients import (
    GRADIENT,
    SAVED,
    needs_gradient,
    needs_reference_backward,
    with_zeros,
)
from tritonmem.ops.kind import Kind, Options, constants, split_trace
from tritonmem.ops.operation import Inputs, Settings
from tritonmem.ops.signatures import check_signatures, signatures
from tritonmem_kernels.torch_internals import are_plain, graph_is_retained


class Chain:
    """Given the interface `layer`'s weight and bias, it takes that layer's input at each step.

    Their gradients are then one product each. Without them it takes the interface itself.
    """

    running: Any  # views of each step's buffers, and the launch; None once the last step has run
    outputs: Any  # the final state, then any traced entries
    saved: Any  # the tensors for a way back, then their `_Keeper`; None once freed

    def __init__(self, memory: FusedMemory, request: Request, layer: Sequence[Tensor]) -> None:
        self.op, self.settings = memory.step_op, memory.settings
        self.description, self.count = memory.description, len(request.state[2])
        self.steps, self.modes = len(request.input), request.modes
        self.backend, self.trace = request.backend, request.trace
        self.layer = layer

    def step(self, t: int, input: Tensor, carried: Sequence[Tensor]) -> tuple[Tensor, Any]:
        """`carried` is the state before the first step and after the last, and else the link."""
        if t == 0:
            self._start(input, carried)
            carried = [*carried, *self.layer]
        if needs_gradient([input, *carried]):
            reads, *carried = _StepNode.apply(self, t, input, *carried)
        else:
            reads, *carried = self.advance(t, input)
        if t < self.steps - 1:
            return reads, carried
        self.running, self.outputs, self.traced = None, None, carried[self.count :]
        if reads.requires_grad:
            self.saved = _Keeper.apply(torch.empty(0, requires_grad=True), *self.saved)
        return reads, carried[: self.count]

    def _start(self, input: Tensor, state: Sequence[Tensor]) -> None:
        self.kernels = kernels_for(self.backend, input)
        inputs = interface = input.new_empty(self.steps, *input.shape)
        if self.layer:
            interface = input.new_empty(self.steps, len(input), self.description.interface_size())
        given = [interface, self.modes, *state]
        options = Options(torch.is_grad_enabled(), self.trace)
        (reads, *results), launch = self.kernels.start(
            _plan_forward, given, self.kernels, self.op.kind, self.settings, options
        )
        traced = len(self.description.traced()) if self.trace else 0
        self.running = inputs.unbind(), interface.unbind(), launch, reads.unbind()
        self.outputs = results[: self.count + traced]
        # Aliases, as the traced entries will refer to the graph, and the graph to this.
        record = [x.detach() for x in results[self.count :]]
        self.saved = [*self.layer, *[inputs] * bool(self.layer), *given, *record]
        self.signatures = signatures(self.saved), signatures([reads[0], *self.outputs])

    def advance(self, t: int, input: Tensor) -> list[Tensor]:
        inputs, interfaces, launch, reads = self.running
        inputs[t].copy_(input)
        if self.layer:
            weight, bias = self.layer
            torch.addmm(bias, inputs[t], weight.t(), out=interfaces[t])
        launch(t)
        rest = self.outputs if t == self.steps - 1 else [reads[t].new_empty(0)]
        return [reads[t].clone(), *rest]

    def take_heads(self) -> dict[str, Tensor]:
        traced, self.traced = self.traced, []
        return split_trace(self.description, traced) if traced else {}

    def turn_back(self, node: Any, grads: Sequence[Tensor | None]) -> way_back.Step:
        """Start a way back at `node`, given the gradients of its reads and of the `outputs`."""
        if self.saved is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time: the memory's record has "
                "been freed. Pass retain_graph=True to the first backward pass."
            )
        saved = self.saved if self.running else self.saved.grad_fn.saved_tensors
        filled = with_zeros(grads, self.signatures[1])
        check_signatures(SAVED, signatures(saved), self.signatures[0])
        check_signatures(GRADIENT, signatures(filled), self.signatures[1])
        layer, rest = saved[: len(self.layer)], saved[len(self.layer) :]
        inputs, (interface, modes, *rest) = rest[0], rest[bool(layer) :]
        steps = slice(node.t + 1)
        inputs, modes = inputs[steps], None if modes is None else modes[steps]
        kept = way_back.Kept(self.settings, modes, rest[: self.count], rest[self.count :])

        if needs_reference_backward(filled) or not are_plain([*saved, *filled]):
            inputs = _with_history(inputs, node)
            step = way_back.by_reference(self.op, kept, inputs, layer, filled[1:])
        else:
            step = way_back.on_kernels(
                self.kernels, self.op.kind, kept, interface[steps], filled[1:]
            )
        return way_back.through_layer(step, inputs, layer[0]) if layer else step


def _with_history(inputs: Tensor, node: Any) -> list[Tensor]:
    """The very tensors that the steps up to `node` were given."""
    given = list(inputs.unbind())
    while node is not None:
        (given[node.t],) = node.saved_tensors
        node = node.next_functions[1][0] if node.t else None
    return given


class _StepNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chain: Chain, t: int, input: Tensor, *carried: Tensor) -> Any:
        ctx.chain, ctx.t = chain, t
        ctx.save_for_backward(input)  # only for second derivatives
        ctx.set_materialize_grads(False)
        results = chain.advance(t, input)
        if t == chain.steps - 1:
            ctx.mark_non_differentiable(*constants(chain.description, results[1:]))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, grad_reads: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        chain, t, needed = ctx.chain, ctx.t, ctx.needs_input_grad
        if t < chain.steps - 1 and grads[0] is not None:
            step = grads[0].way_back
        elif grad_reads is None and all(grad is None for grad in grads):
            return (None,) * len(needed)
        else:  # a loss may also reach only as far as some earlier step
            later = grads if t == chain.steps - 1 else [None] * (len(chain.signatures[1]) - 1)
            step = chain.turn_back(ctx, [grad_reads, *later])
        if grad_reads is None:
            (grad_reads,) = with_zeros([None], chain.signatures[1][:1])
        grad_input, grad_carried = step(t, grad_reads)
        if t and needed[3]:
            link: Any = torch.empty(0, dtype=torch.float32, device=grad_reads.device)
            link.way_back = step
            return None, None, grad_input, link
        if not (graph_is_retained() or chain.running):
            chain.saved = None
        return None, None, grad_input, *([None] if t else grad_carried)


class _Keeper(torch.autograd.Function):
    """Saves the record once it is complete, so that hooks on saved tensors see it.

    The last step's node could not: a backward pass that starts earlier has no way to reach it.
    """

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, *tensors: Tensor | None) -> Tensor:
        ctx.save_for_backward(*tensors)
        return anchor.clone()


def _plan_forward(
    tensors: Inputs, kernels: ModuleType, kind: Kind, settings: Settings, options: Options
) -> tuple[list[Tensor], Any]:
    (interface, modes, *state), description = tensors, kind.describe(settings)
    reads = kernels.scan.new_buffer(interface, (*interface.shape[:2], description.read_size()))
    sequences = interface, modes, reads
    run, final, record = kind.forward_run(kernels, description, state, sequences, options)
    return [reads, *final, *record], run
