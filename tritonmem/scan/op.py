"""The scan as a differentiable op: `Arguments → (output, *state)`."""

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from tritonmem.reference import controller
from tritonmem.reference.rnn import Parts, unroll
from tritonmem.registration import Inputs, Operation, Settings
from tritonmem.scan import passes
from tritonmem.scan.arguments import Arguments, Layout, flatten_state, parse_state
from tritonmem.scan.tape import Tape
from tritonmem.scan.weights import weight_shapes

if TYPE_CHECKING:
    from tritonmem.memory.kind import Kind

# With no backward pass to come, a long sequence runs in chunks, so that only its output grows.
INFERENCE_CHUNK = 128


class ScanOp(Operation):
    """Its settings are a `Layout`, then the memory's. `kind` is None for the bare controller."""

    modes_index = 1

    def __init__(self, kind: "Kind | None") -> None:
        setting_types = [*Layout.__annotations__.values(), *(kind.setting_types if kind else ())]
        super().__init__(f"{kind.name if kind else 'bare'}_scan", setting_types)
        self.kind = kind

    def _parse(self, inputs: Inputs, settings: Settings) -> tuple[Arguments, Layout, Any]:
        count = len(Layout._fields)
        layout = Layout(*settings[:count])
        memory_settings = self.kind.settings_type(*settings[count:]) if self.kind else None
        return Arguments.parse(inputs, layout), layout, memory_settings

    def reference(
        self, inputs: Inputs, settings: Settings, saved: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        arguments, layout, memory_settings = self._parse(inputs, settings)
        kind, modes, dropout = self.kind, arguments.modes, arguments.dropout
        choices = saved[Tape(arguments, layout).count_buffers()] if saved and kind else None

        def control(t: int, input: Tensor, state: Any) -> tuple[Tensor, Any]:
            return controller.step(layout.cell, arguments.layers, input, state, _at(dropout, t))

        def access(t: int, hidden: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
            assert kind is not None
            interface, mode = linear(hidden, *arguments.interface), _at(modes, t)
            return kind.reference_step(memory_settings, interface, state, mode, _at(choices, t))

        state: Parts = arguments.controller, arguments.reads, arguments.memory
        initial = tuple(tuple(torch.zeros_like(x) for x in layer) for layer in state[0])
        features, state = unroll(
            control, access if kind else None, arguments.input, state, initial, modes
        )
        return [linear(features, *arguments.output), *flatten_state(*state)]

    def forward(
        self, kernels: ModuleType, inputs: Inputs, settings: Settings, keep: bool
    ) -> list[Tensor]:
        arguments, layout, memory_settings = self._parse(inputs, settings)
        output = arguments.input.new_empty(_output_shape(arguments))
        if keep or len(output) <= INFERENCE_CHUNK:
            return [output, *self._scan(kernels, arguments, layout, memory_settings, output, keep)]
        for steps in _chunks(len(output)):
            chunk = arguments._replace(
                input=arguments.input[steps],
                modes=_at(arguments.modes, steps),
                dropout=_at(arguments.dropout, steps),
            )
            state = self._scan(kernels, chunk, layout, memory_settings, output[steps], keep)
            arguments = arguments.with_state(state, layout)
        return [output, *state]

    def _scan(
        self,
        kernels: ModuleType,
        arguments: Arguments,
        layout: Layout,
        settings: Any,
        output: Tensor,
        keep: bool,
    ) -> list[Tensor]:
        """Fill `output`. Return the final state, then, if `keep`, the buffers and the record."""
        tape = Tape(arguments, layout)
        buffers = tape.allocate(kernels)
        record = self._allocate_record(kernels, settings, buffers[1], keep)

        def start_memory(reads: Tensor) -> Any:
            return self.kind and self.kind.kernels(kernels).Forward(
                settings, arguments.memory, buffers[1], arguments.modes, record, keep, reads
            )

        state = passes.forward(kernels, tape, buffers, start_memory, output)
        return state + buffers + record if keep else state

    def _allocate_record(
        self, kernels: ModuleType, settings: Any, interface: Tensor, keep: bool
    ) -> list[Tensor]:
        if self.kind is None:
            return []
        return self.kind.kernels(kernels).allocate_record(settings, interface, keep)

    def backward(
        self,
        kernels: ModuleType,
        inputs: Inputs,
        settings: Settings,
        saved: Sequence[Tensor],
        grads: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        arguments, layout, memory_settings = self._parse(inputs, settings)
        kind, tape = self.kind, Tape(arguments, layout)
        buffers, record = saved[: tape.count_buffers()], saved[tape.count_buffers() :]
        grad_controller, grad_reads, grad_memory = parse_state(grads[1:], layout)

        def start_memory(grad_reads: Tensor, grad_interface: Tensor) -> Any:
            return kind and kind.kernels(kernels).Backward(
                memory_settings,
                arguments.memory,
                buffers[1],
                arguments.modes,
                record,
                kind.differentiable(grad_memory),
                grad_reads,
                grad_interface,
            )

        wanted = Arguments.parse(needed, layout)
        found = passes.backward(
            kernels, tape, buffers, start_memory, grads[0], grad_controller, grad_reads, wanted
        )
        return found.flatten() + [None] * (kind.constants if kind else 0)

    def input_shapes(self, inputs: Inputs, settings: Settings) -> list[Sequence[int] | None]:
        arguments, layout, memory_settings = self._parse(inputs, settings)
        kind, (steps, batch, input_size) = self.kind, arguments.input.shape
        heads, width = kind.read_shape(memory_settings) if kind else (0, 0)
        outputs, features = arguments.output[0].shape
        hidden = features - heads * width
        interface = kind.interface_size(memory_settings) if kind else 0
        return [
            (steps, batch, input_size),
            None if arguments.modes is None else (steps, batch),
            None if arguments.dropout is None else (steps, layout.num_layers - 1, batch, hidden),
            *weight_shapes(layout, input_size + heads * width, hidden).values(),
            *([(interface, hidden), (interface,)] if kind else [None, None]),
            (outputs, features),
            (outputs,),
            *[(batch, hidden)] * (layout.num_layers * layout.states_per_layer),
            (batch, heads, width),
            *(kind.state_shapes(memory_settings, batch) if kind else ()),
        ]

    def output_shapes(self, inputs: Inputs, settings: Settings) -> list[Sequence[int]]:
        arguments = self._parse(inputs, settings)[0]
        state = flatten_state(arguments.controller, arguments.reads, arguments.memory)
        return [_output_shape(arguments), *(x.shape for x in state)]

    def allocate_saved(
        self, kernels: ModuleType, inputs: Inputs, settings: Settings
    ) -> list[Tensor]:
        arguments, layout, memory_settings = self._parse(inputs, settings)
        buffers = Tape(arguments, layout).allocate(kernels)
        return buffers + self._allocate_record(kernels, memory_settings, buffers[1], True)

    def constant_outputs(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.kind.constant(outputs) if self.kind else ()


def _output_shape(arguments: Arguments) -> tuple[int, int, int]:
    steps, batch, _ = arguments.input.shape
    return steps, batch, arguments.output[0].shape[0]


def _chunks(steps: int) -> Iterator[slice]:
    return (slice(start, start + INFERENCE_CHUNK) for start in range(0, steps, INFERENCE_CHUNK))


def _at(sequence: Tensor | None, index: int | slice) -> Tensor | None:
    return None if sequence is None else sequence[index]


BARE_SCAN = ScanOp(None)
