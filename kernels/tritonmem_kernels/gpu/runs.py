"""What the host holds for any memory over a sequence: its buffers, its scratch and its stages."""

from typing import Any, ClassVar

from torch import Tensor

from tritonmem_kernels.contract import Call, CallGradients
from tritonmem_kernels.gpu.phases import Stages
from tritonmem_kernels.gpu.runtime.launch import Arguments
from tritonmem_kernels.gpu.runtime.tiling import ceil_div, memory_grid
from tritonmem_kernels.gpu.step import Buffers, Gradients
from tritonmem_kernels.gpu.table import named, table_of


class Run:
    """A memory's run one way. A memory sets `on_spans`, `own`, and these `device_functions`:

    MEMORY_STAGE(STAGE, held, step, flow, span, TABLE, TILING) -> held    runs one stage
    WRITE(memory, step, tile, TABLE, TILING) -> memory    backward only: redoes a step's write
    """

    device_functions: ClassVar[dict[str, Any]]
    on_spans: ClassVar[tuple[bool, ...]]  # as in `Stages`
    own: tuple  # this and the next two are as in `Buffers`
    between: dict[str, Tensor]
    partial: Tensor
    one_way: dict[str, Any]  # the arguments that only this direction's kernel has

    def __init__(self, call: Call) -> None:
        self.call, self.table = call, table_of(call.description)
        heads = max(field.heads for field in call.description.fields.values())
        self.grid = memory_grid(call.state["contents"], heads)

    def stages(self) -> Stages:
        tiling = self.grid.tiling
        column_blocks = ceil_div(self.partial.shape[2], tiling.column_block)
        return Stages(self.on_spans, self.grid.parts, column_blocks, tiling.warps, tiling.registers)

    def arguments(self, whole: bool) -> Arguments:
        """The memory's share of a sequence kernel's."""
        description, state, interface, modes, record, reads = self.call
        entries = {name: entry for name, entry in record.entries.items() if len(entry)}
        buffers = Buffers(
            interface,
            0 if modes is None else modes.contiguous(),
            named(description.state, _contiguous(state)),
            named(["controls", *description.record], entries),
            named(description.checkpointed(), record.checkpoints),
            named(description.checkpointed(), self.between),
            self.partial,
            self.own,
        )
        variables = {
            "buffers": buffers,
            "segment_length": record.segment_length,
            "reads_ptr": reads,
            "step_stride": reads.stride(0),
            "row_stride": reads.stride(1),
        }
        tiling = self.grid.tiling
        if whole and tiling.span_slots == tiling.tile_slots:
            tiling = tiling._replace(resident=True)
        constants = {"SLOTS": self.grid.slots, "TABLE": self.table, "TILING": tiling}
        return Arguments(variables | self.one_way, constants | self.device_functions)


class ForwardRun(Run):
    """Between checkpoints, the checkpointed tensors are updated in place in `final`."""

    def __init__(self, call: Call, final: dict[str, Tensor]) -> None:
        super().__init__(call)
        self.between, self.partial = final, self.grid.partial_sums(self.table.read_size)
        self.one_way = {
            "final": named(call.description.state, final),
            "kept_steps": len(call.record.entries["controls"]),
        }


class BackwardRun(Run):
    """The state's gradient is updated in place in `grad_state`."""

    def __init__(self, call: Call, gradients: CallGradients) -> None:
        super().__init__(call)
        description, grad_final = call.description, _contiguous(gradients.final)
        self.grad_state = {  # a copy that was made anyway may be overwritten
            name: dense.new_empty(dense.shape) if dense is gradients.final[name] else dense
            for name, dense in grad_final.items()
        }
        replayed_steps = min(call.record.segment_length, len(call.interface)) - 1
        self.between = {
            name: call.interface.new_empty(replayed_steps, *call.state[name].shape)
            for name in description.checkpointed()
        }
        self.partial = self.grid.partial_sums(self.table.interface_size)
        grads = Gradients(
            named(description.differentiable(), grad_final),
            named(description.differentiable(), self.grad_state),
            named(description.traced(), _contiguous(gradients.traced)),
            gradients.interface,
        )
        self.one_way = {"grads": grads}


def _contiguous(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.contiguous() for name, tensor in tensors.items()}
