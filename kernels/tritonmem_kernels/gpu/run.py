"""What the host holds for any memory over a sequence: its record, its scratch and its stages."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from tritonmem_kernels import contract
from tritonmem_kernels.gpu.interface import Fields
from tritonmem_kernels.gpu.phases import Stages
from tritonmem_kernels.gpu.runtime.launch import Arguments
from tritonmem_kernels.gpu.runtime.tiling import ceil_div, contiguous, memory_grid
from tritonmem_kernels.gpu.step import Buffers


class Record(NamedTuple):
    """Without a backward pass, `controls` and `weights` are rings just long enough for a step."""

    choices: Tensor  # [T,B,choices]
    controls: Tensor  # [T,B,interface_size]
    weights: Tensor  # [T+1,B,H,N]: those that each step starts from, then the last
    # The memory at the start of all segments but the first. [segments−1,B,N,W] is kept flat, or
    # torch.compile would treat the lengths with a single checkpoint as a special case.
    checkpoints: Tensor


def empty_record(
    interface: Tensor, keep: bool, slots: int, width: int, heads: int, choices: int
) -> list[Tensor]:
    steps, batch, size = interface.shape
    kept_steps = steps if keep else 1
    checkpoints = (steps - 1) // contract.segment_length(steps) if keep else 0
    return [
        interface.new_empty(steps, batch, choices, dtype=torch.int64),
        interface.new_empty(kept_steps, batch, size),
        interface.new_empty(kept_steps + 1, batch, heads, slots),
        interface.new_empty(checkpoints * batch * slots * width),
    ]


class Run:
    """A memory's run one way. A memory sets `on_spans`, `own`, and these `device_functions`:

    MEMORY_STAGE(STAGE, held, step, flow, own, span, FIELDS, TILING) -> held    runs one stage
    WRITE(memory, step, tile, FIELDS, TILING) -> memory    backward only: redoes a step's write
    """

    device_functions: ClassVar[dict[str, Any]]
    on_spans: ClassVar[tuple[bool, ...]]  # as in `Stages`
    own: tuple
    between: Tensor
    partial: Tensor
    one_way: dict[str, Any]  # the arguments that only this direction's kernel has

    def __init__(
        self,
        fields: Fields,
        contents: Tensor,
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
        reads: Tensor,
    ) -> None:
        self.fields, self.interface, self.reads = fields, interface, reads
        self.modes = 0 if modes is None else modes.contiguous()
        self.record, self.initial = Record(*record), contents.contiguous()
        self.grid = memory_grid(contents, self.record.weights.shape[2])
        self.segment_length = contract.segment_length(interface.shape[0])

    def stages(self) -> Stages:
        tiling = self.grid.tiling
        column_blocks = ceil_div(self.partial.shape[2], tiling.column_block)
        return Stages(self.on_spans, self.grid.parts, column_blocks, tiling.warps, tiling.registers)

    def arguments(self, whole: bool) -> Arguments:
        """The memory's share of a sequence kernel's."""
        tiling, contents = self.grid.tiling, (self.initial, self.between)
        if whole and tiling.span_slots == tiling.tile_slots:
            tiling = tiling._replace(resident=True)
        step_stride, row_stride, _ = self.reads.stride()
        variables = {
            "buffers": Buffers(
                self.interface, self.modes, *self.record, *contents, self.partial, self.own
            ),
            "segment_length": self.segment_length,
            "reads_ptr": self.reads,
            "step_stride": step_stride,
            "row_stride": row_stride,
        }
        constants = {"SLOTS": self.grid.slots, "FIELDS": self.fields, "TILING": tiling}
        return Arguments(variables | self.one_way, constants | self.device_functions)


class ForwardRun(Run):
    """Between checkpoints, the memory is updated in place in `final`."""

    def __init__(
        self,
        fields: Fields,
        state: Sequence[Tensor],
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
        keep: bool,
        reads: Tensor,
    ) -> None:
        super().__init__(fields, state[0], interface, modes, record, reads)
        if not keep:
            self.segment_length = interface.shape[0]
        self.given = contiguous(*state[1:])
        self.final = [tensor.new_empty(tensor.shape) for tensor in state]
        self.between, self.partial = self.final[0], self.grid.partial_sums(reads.shape[2])
        self.one_way = {"kept_steps": self.record.controls.shape[0]}


class BackwardRun(Run):
    """The state's gradient is updated in place in `grad_state`."""

    def __init__(
        self,
        fields: Fields,
        state: Sequence[Tensor],
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
        grad_final: Sequence[Tensor],
        grad_reads: Tensor,
        grad_interface: Tensor,
    ) -> None:
        super().__init__(fields, state[0], interface, modes, record, grad_reads)
        self.grad_final = contiguous(*grad_final)
        self.grad_state = [  # a copy that was made anyway may be overwritten
            dense.new_empty(dense.shape) if dense is given else dense
            for dense, given in zip(self.grad_final, grad_final, strict=True)
        ]
        replayed_steps = min(self.segment_length, interface.shape[0]) - 1
        self.between = interface.new_empty(replayed_steps, *state[0].shape)
        self.partial = self.grid.partial_sums(fields.size)
        self.one_way = {
            "grad_interface_ptr": grad_interface,
            "grad_final_ptr": self.grad_final[0],
            "grad_state_ptr": self.grad_state[0],
        }
