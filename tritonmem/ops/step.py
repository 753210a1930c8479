"""One fused memory step as a differentiable op: `(interface, mode, *state) → (reads, *state)`."""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from tritonmem.ops.kind import Kind, Options, choices_at, constants, state_specs
from tritonmem.ops.operation import Inputs, Operation, Settings
from tritonmem.ops.signatures import Spec, floats
from tritonmem_kernels import record


class StepOp(Operation):
    def __init__(self, kind: Kind) -> None:
        super().__init__(f"{kind.name}_step", kind.setting_types)
        self.kind = kind

    def reference(
        self, inputs: Inputs, settings: Settings, saved: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        interface, mode, *state = inputs
        description = self.kind.describe(settings)
        choices = choices_at(description, saved, 0)
        reads, state = self.kind.reference_step(description, interface, state, mode, choices)
        return [reads, *state]

    def plan_forward(
        self, inputs: Inputs, kernels: ModuleType, settings: Settings, keep: bool, in_place: bool
    ) -> list[Tensor]:
        description = self.kind.describe(settings)
        interface, modes = _as_sequences(kernels, inputs)
        reads = kernels.scan.new_empty(interface, (len(inputs[0]), description.read_size()))
        sequences, options = (interface, modes, reads[None]), Options(keep, in_place=in_place)
        run, final, kept = self.kind.forward_run(
            kernels, description, inputs[2:], sequences, options
        )
        kernels.scan.forward(None, run)
        return [reads, *final, *(kept if keep else ())]

    def plan_backward(
        self,
        kernels: ModuleType,
        inputs: Inputs,
        settings: Settings,
        saved: Sequence[Tensor],
        grads: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        grad = kernels.scan.new_empty(inputs[0], inputs[0].shape)
        sequences = *_as_sequences(kernels, inputs), kernels.scan.contiguous(grads[0])[None]
        run, grad_state = self.kind.backward_run(
            kernels,
            self.kind.describe(settings),
            inputs[2:],
            sequences,
            saved,
            grads[1:],
            grad[None],
        )
        kernels.scan.backward(None, None, run)
        return [grad, None, *grad_state]

    def input_specs(self, inputs: Inputs, settings: Settings) -> list[Spec | None]:
        description, batch = self.kind.describe(settings), len(inputs[0])
        mode = None if inputs[1] is None else ((batch,), torch.int8)
        return [floats(batch, description.interface_size()), mode, *state_specs(description, batch)]

    def output_specs(self, inputs: Inputs, settings: Settings) -> list[Spec]:
        description, batch = self.kind.describe(settings), inputs[0].shape[0]
        return [floats(batch, description.read_size()), *state_specs(description, batch)]

    def count_outputs(self, inputs: Inputs, settings: Settings) -> int:
        return len(inputs) - 1

    def allocate_saved(
        self, kernels: ModuleType, inputs: Inputs, settings: Settings
    ) -> list[Tensor]:
        description, interface = self.kind.describe(settings), inputs[0][None]
        return record.flatten(record.allocate(kernels.scan, description, interface, True, False))

    def constant_outputs(self, outputs: Sequence[Tensor], settings: Settings) -> Sequence[Tensor]:
        return constants(self.kind.describe(settings), outputs[1:])


def _as_sequences(kernels: ModuleType, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
    """The kernels take sequences. This interface and these modes have a single step."""
    interface, mode = inputs[:2]
    return kernels.scan.contiguous(interface)[None], None if mode is None else mode[None]
