"""One fused memory step as a differentiable op: `(interface, mode, *state) → (reads, *state)`."""

from collections.abc import Sequence
from types import ModuleType

from torch import Tensor

from tritonmem.memory.kind import Kind
from tritonmem.registration import Inputs, Operation, Settings


class StepOp(Operation):
    modes_index = 1

    def __init__(self, kind: Kind) -> None:
        super().__init__(f"{kind.name}_step", kind.setting_types)
        self.kind = kind

    def reference(
        self, inputs: Inputs, settings: Settings, saved: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        interface, mode, *state = inputs
        settings = self.kind.settings_type(*settings)
        choices = saved[0][0] if saved else None
        return self.kind.reference_step(settings, interface, state, mode, choices)

    def forward(
        self, kernels: ModuleType, inputs: Inputs, settings: Settings, keep: bool
    ) -> list[Tensor]:
        settings = self.kind.settings_type(*settings)
        interface, modes, state = _as_sequence(inputs)
        module = self.kind.kernels(kernels)
        record = module.allocate_record(settings, interface, keep)
        reads = interface.new_empty(_reads_shape(state))
        run = module.Forward(settings, state, interface, modes, record, keep, reads.unsqueeze(0))
        kernels.scan.forward(None, run)
        return [reads, *run.final, *(record if keep else ())]

    def backward(
        self,
        kernels: ModuleType,
        inputs: Inputs,
        settings: Settings,
        saved: Sequence[Tensor],
        grads: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        interface, modes, state = _as_sequence(inputs)
        grad_interface = interface.new_empty(interface.shape)
        run = self.kind.kernels(kernels).Backward(
            self.kind.settings_type(*settings),
            state,
            interface,
            modes,
            saved,
            self.kind.differentiable(grads[1:]),
            grads[0].contiguous().unsqueeze(0),
            grad_interface,
        )
        kernels.scan.backward(None, None, run)
        return [grad_interface[0], None, *run.grad_state, *[None] * self.kind.constants]

    def input_shapes(self, inputs: Inputs, settings: Settings) -> list[Sequence[int] | None]:
        settings, batch = self.kind.settings_type(*settings), len(inputs[0])
        interface = batch, self.kind.interface_size(settings)
        mode = None if inputs[1] is None else (batch,)
        return [interface, mode, *self.kind.state_shapes(settings, batch)]

    def output_shapes(self, inputs: Inputs, settings: Settings) -> list[Sequence[int]]:
        return [_reads_shape(inputs[2:]), *(x.shape for x in inputs[2:])]

    def allocate_saved(
        self, kernels: ModuleType, inputs: Inputs, settings: Settings
    ) -> list[Tensor]:
        settings = self.kind.settings_type(*settings)
        return self.kind.kernels(kernels).allocate_record(settings, inputs[0][None], True)

    def constant_outputs(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.kind.constant(outputs)


def _as_sequence(inputs: Inputs) -> tuple[Tensor, Tensor | None, Sequence[Tensor]]:
    """The kernels take sequences; this one has a single step."""
    interface, mode, *state = inputs
    modes = None if mode is None else mode.unsqueeze(0)
    return interface.contiguous().unsqueeze(0), modes, state


def _reads_shape(state: Sequence[Tensor]) -> tuple[int, int]:
    batch, _, width = state[0].shape
    return batch, state[1].shape[1] * width
