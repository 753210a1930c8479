"""The scan as a differentiable op: `Arguments → (output, *state, *traced)`."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from tritonmem.ops.kind import Kind, Options, choices_at, constants, state_specs, traced_entries
from tritonmem.ops.operation import Inputs, Operation, Settings
from tritonmem.ops.signatures import Spec, floats
from tritonmem.reference import controller
from tritonmem.reference.rnn import unroll
from tritonmem.scan import passes
from tritonmem.scan.arguments import Arguments, Layout, flatten_state, parse_state
from tritonmem.scan.tape import Tape, hidden_size
from tritonmem.scan.weights import linear_shapes, weight_shapes
from tritonmem_kernels import record

# With no backward pass to come, a long sequence runs in chunks, so that only its output grows.
INFERENCE_CHUNK = 128


class ScanOp(Operation):
    """Its settings are a `Layout`, then the memory's. `kind` is None for the bare controller.

    It saves the memory's record, then the tape's buffers. With `trace`, the record's traced
    entries are also its last outputs.
    """

    def __init__(self, kind: Kind | None, trace: bool = False) -> None:
        setting_types = [*Layout.__annotations__.values(), *(kind.setting_types if kind else ())]
        name = f"{kind.name if kind else 'bare'}_{'trace' if trace else 'scan'}"
        super().__init__(name, setting_types)
        self.kind, self.trace = kind, trace

    def _parse(self, inputs: Inputs, settings: Settings) -> tuple[Arguments, Layout, Any]:
        layout = Layout(*settings[: len(Layout._fields)])
        return Arguments.parse(inputs, layout), layout, self._describe(settings)

    def _describe(self, settings: Settings) -> Any:
        return self.kind and self.kind.describe(settings[len(Layout._fields) :])

    def reference(
        self, inputs: Inputs, settings: Settings, saved: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        arguments, layout, description = self._parse(inputs, settings)
        kind, modes, dropout, traced = self.kind, arguments.modes, arguments.dropout, []

        def control(t: int, input: Tensor, state: Any) -> tuple[Tensor, Any]:
            return controller.step(layout.cell, arguments.layers, input, state, _at(dropout, t))

        def access(t: int, hidden: Tensor, state: Any) -> tuple[Tensor, Any]:
            assert kind is not None
            interface, mode = linear(hidden, *arguments.interface), _at(modes, t)
            choices = choices_at(description, saved, t)
            reads, state = kind.reference_step(description, interface, state, mode, choices)
            if self.trace:
                traced.append(traced_entries(description, state))
            return reads, state

        state = arguments.controller, arguments.reads, arguments.memory
        initial = tuple(tuple(torch.zeros_like(x) for x in layer) for layer in state[0])
        output, state = unroll(
            control, access if kind else None, arguments.input, state, initial, modes
        )
        if arguments.output[0] is not None:
            output = linear(output, *arguments.output)
        return [output, *flatten_state(*state), *map(torch.stack, zip(*traced, strict=True))]

    def forward(
        self, kernels: ModuleType, inputs: Inputs, settings: Settings, keep: bool
    ) -> list[Tensor]:
        if keep or self.trace or inputs[0].shape[0] <= INFERENCE_CHUNK:
            return super().forward(kernels, inputs, settings, keep)
        sequences, state = inputs[:3], inputs[len(inputs) - self._count_state(settings) :]
        weights = inputs[3 : -len(state)]
        output = inputs[0].new_empty(self.output_specs(inputs, settings)[0][0])
        for start in range(0, len(output), INFERENCE_CHUNK):
            steps = slice(start, start + INFERENCE_CHUNK)
            chunk = [*(_at(x, steps) for x in sequences), *weights, *state]
            output[steps], *state = super().forward(kernels, chunk, settings, keep)
        return [output, *state]

    def plan_forward(
        self, inputs: Inputs, kernels: ModuleType, settings: Settings, keep: bool, in_place: bool
    ) -> list[Tensor]:
        arguments, layout, description = self._parse(inputs, settings)
        way = passes.Forward(Tape(kernels, arguments, layout))
        run, final, kept = None, list[Tensor](), list[Tensor]()
        if self.kind:
            sequences = way.interface, arguments.modes, way.reads
            options = Options(keep, self.trace, in_place)
            run, final, kept = self.kind.forward_run(
                kernels, description, arguments.memory, sequences, options
            )
        output, layers, reads = way.run(run)
        saved = kept + way.buffers if keep else kept[: self.count_saved_outputs(settings)]
        return [output, *flatten_state(layers, reads, final), *saved]

    def plan_backward(
        self,
        kernels: ModuleType,
        inputs: Inputs,
        settings: Settings,
        saved: Sequence[Tensor],
        grads: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        arguments, layout, description = self._parse(inputs, settings)
        tape = Tape(kernels, arguments, layout)
        grad_controller, grad_reads, grad_memory = parse_state(grads[1:], layout)
        buffers = saved[-tape.count_buffers() :]
        way = passes.Backward(tape, buffers, grads[0], grad_controller, grad_reads)
        run, grad_state = None, list[Any]()
        if self.kind:
            sequences = way.interface, arguments.modes, way.grad_reads
            run, grad_state = self.kind.backward_run(
                kernels,
                description,
                arguments.memory,
                sequences,
                saved,
                grad_memory,
                way.gradients.interface,
            )
        return way.run(run, Arguments.parse(needed, layout)).flatten() + grad_state

    def input_specs(self, inputs: Inputs, settings: Settings) -> list[Spec | None]:
        arguments, layout, description = self._parse(inputs, settings)
        (steps, batch, input_size), hidden = arguments.input.shape, hidden_size(arguments, layout)
        heads, width = description.read_shape if description else (0, 0)
        output, absent = arguments.output[0], [None, None]
        shapes = [
            None if arguments.dropout is None else (steps, layout.num_layers - 1, batch, hidden),
            *weight_shapes(layout, input_size + heads * width, hidden).values(),
            *(linear_shapes(description.interface_size(), hidden) if description else absent),
            *(absent if output is None else linear_shapes(len(output), hidden + heads * width)),
            *[(batch, hidden)] * (layout.num_layers * layout.states_per_layer),
            (batch, heads, width),
        ]
        return [
            floats(steps, batch, input_size),
            None if arguments.modes is None else ((steps, batch), torch.int8),
            *(None if shape is None else floats(*shape) for shape in shapes),
            *(state_specs(description, batch) if description else ()),
        ]

    def output_specs(self, inputs: Inputs, settings: Settings) -> list[Spec]:
        arguments, layout, description = self._parse(inputs, settings)
        (steps, batch, _), (_, heads, width) = arguments.input.shape, arguments.reads.shape
        weight = arguments.output[0]
        size = hidden_size(arguments, layout) + heads * width if weight is None else weight.shape[0]
        state = flatten_state(arguments.controller, arguments.reads, arguments.memory)
        traced = [description.record[name] for name in description.traced()] if self.trace else []
        return [
            floats(steps, batch, size),
            *((x.shape, x.dtype) for x in state),
            *(((steps, batch, *entry.shape), entry.dtype) for entry in traced),
        ]

    def count_outputs(self, inputs: Inputs, settings: Settings) -> int:
        return 1 + self._count_state(settings) + self.count_saved_outputs(settings)

    def count_saved_outputs(self, settings: Settings) -> int:
        return len(self._describe(settings).traced()) if self.trace else 0

    def _count_state(self, settings: Settings) -> int:
        layout, description = Layout(*settings[: len(Layout._fields)]), self._describe(settings)
        memory = len(description.state) if description else 0
        return layout.num_layers * layout.states_per_layer + 1 + memory

    def allocate_saved(
        self, kernels: ModuleType, inputs: Inputs, settings: Settings
    ) -> list[Tensor]:
        arguments, layout, description = self._parse(inputs, settings)
        buffers = Tape(kernels, arguments, layout).allocate()
        if not description:
            return buffers
        kept = record.allocate(kernels.scan, description, buffers[1], True, self.trace)
        return record.flatten(kept)[self.count_saved_outputs(settings) :] + buffers

    def constant_outputs(self, outputs: Sequence[Tensor], settings: Settings) -> Sequence[Tensor]:
        if not (description := self._describe(settings)):
            return ()
        first = 1 + self._count_state(settings) - len(description.state)
        return constants(description, outputs[first:])


def _at(sequence: Tensor | None, index: int | slice) -> Tensor | None:
    return None if sequence is None else sequence[index]


BARE_SCAN = ScanOp(None)
