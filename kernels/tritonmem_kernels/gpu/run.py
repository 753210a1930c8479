"""What the host holds for any memory over a sequence: its record, its scratch and its stages."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from tritonmem_kernels import contract
from tritonmem_kernels.gpu.interface import Fields
from tritonmem_kernels.gpu.phases import STAGE, Phase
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
    """A memory's run one way. A subclass names its device function and fills in `own`.

    `stage(STAGE, held, step, flow, own, span, FIELDS, TILING)` runs one stage, and returns `held`.
    """

    stage: ClassVar[Any]
    # For each stage: whether it works on spans of slots, and not on the interface's columns.
    on_spans: ClassVar[tuple[bool, ...]]
    own: tuple
    between: Tensor
    partial: Tensor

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
        self.segment_length = contract.segment_length(len(interface))

    def phases(self) -> list[Phase]:
        parts = self.grid.parts
        column_blocks = ceil_div(self.partial.shape[2], self.grid.tiling.column_block)
        return [
            Phase(STAGE.value, stage, parts if spans else column_blocks, parts == 1 or not spans)
            for stage, spans in enumerate(self.on_spans)
        ]

    def arguments(self, whole: bool) -> dict[str, Any]:
        """The memory's share of a sequence kernel's."""
        tiling, contents = self.grid.tiling, (self.initial, self.between)
        return {
            "buffers": Buffers(
                self.interface, self.modes, *self.record, *contents, self.partial, self.own
            ),
            "segment_length": self.segment_length,
            "reads_ptr": self.reads,
            "step_stride": self.reads.stride(0),
            "row_stride": self.reads.stride(1),
            "SLOTS": self.grid.slots,
            "FIELDS": self.fields,
            "TILING": tiling._replace(resident=whole and tiling.span_slots == tiling.tile_slots),
            "MEMORY_STAGE": self.stage,
        }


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
            self.segment_length = len(interface)
        self.given = contiguous(*state[1:])
        self.final = [tensor.new_empty(tensor.shape) for tensor in state]
        self.between, self.partial = self.final[0], self.grid.partial_sums(reads.shape[2])

    def arguments(self, whole: bool) -> dict[str, Any]:
        return super().arguments(whole) | {"kept_steps": len(self.record.controls)}


class BackwardRun(Run):
    """The state's gradient is updated in place in `grad_state`.

    `write(memory, step, tile, FIELDS, TILING)` is the device function that redoes a step's write.
    """

    write: ClassVar[Any]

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
        self.grad_final, self.grad_interface = contiguous(*grad_final), grad_interface
        self.grad_state = [  # a copy that was made anyway may be overwritten
            dense.new_empty(dense.shape) if dense is given else dense
            for dense, given in zip(self.grad_final, grad_final, strict=True)
        ]
        replayed_steps = min(self.segment_length, len(interface)) - 1
        self.between = interface.new_empty(replayed_steps, *state[0].shape)
        self.partial = self.grid.partial_sums(fields.size)

    def arguments(self, whole: bool) -> dict[str, Any]:
        return super().arguments(whole) | {
            "grad_interface_ptr": self.grad_interface,
            "grad_final_ptr": self.grad_final[0],
            "grad_state_ptr": self.grad_state[0],
            "WRITE": self.write,
        }
