"""What both memories do over a sequence: the record, the copies of the memory and the replay.

Kernels are given whole buffers and the step's number, never a slice for the step: slices cost
host time, and their changing alignment would compile new kernels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels import contract
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    Tile,
    load_tile,
    own_span,
    store_tile,
    tile_at,
)
from tritonmem_kernels.gpu.runtime.tiling import contiguous, memory_grid

RUN = tl.constexpr(contract.RUN)
RESET = tl.constexpr(contract.RESET)
HOLD = tl.constexpr(contract.HOLD)
EPS = tl.constexpr(contract.COSINE_EPS)

# The arguments that change with the step, the sequence length or the batch size.
step_kernel = triton.jit(
    do_not_specialize=[
        "t",
        "steps",
        "kept_steps",
        "start",
        "stop",
        "old_copy",
        "new_copy",
        "interface_ptr",
        "modes_ptr",
        "reads_ptr",
        "grad_reads_ptr",
        "step_stride",
        "row_stride",
    ]
)


class Record(NamedTuple):
    """Without a backward pass, `controls` and `weights` are rings just long enough for a step."""

    choices: Tensor  # [T,B,choices]
    controls: Tensor  # [T,B,interface_size]
    weights: Tensor  # [T+1,B,H,N]: those that each step starts from, then the last
    # The memory at the start of all segments but the first. [segments−1,B,N,W] is kept flat, or
    # torch.compile would treat the lengths with a single checkpoint as a special case.
    checkpoints: Tensor


class Step(NamedTuple):
    """One batch row at one step."""

    index: tl.tensor  # in [T,B]
    controls_ptr: tl.tensor
    old_weights_ptr: tl.tensor
    new_weights_ptr: tl.tensor
    reset: tl.tensor
    hold: tl.tensor


@triton.jit
def entry(index: tl.tensor, span: Span) -> tl.tensor:
    """The row's place in entry `index` of a buffer [entries,B,...]."""
    return tl.cast(index, tl.int64) * tl.num_programs(0) + span.row


@triton.jit
def memory_at(
    copies_ptr: tl.tensor, copy: tl.tensor, span: Span, TILING: tl.constexpr
) -> tl.tensor:
    return copies_ptr + entry(copy, span) * span.slots * TILING.width


@triton.jit
def step_at(
    t: tl.tensor,
    kept_steps: tl.tensor,
    modes_ptr: tl.tensor,
    controls_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> Step:
    index = entry(t, span)
    mode = tl.full((), RUN, tl.int8) if modes_ptr is None else tl.load(modes_ptr + index)
    return Step(
        index,
        controls_ptr + entry(t % kept_steps, span) * FIELDS.size,
        weights_ptr + entry(t % (kept_steps + 1), span) * TILING.heads * span.slots,
        weights_ptr + entry((t + 1) % (kept_steps + 1), span) * TILING.heads * span.slots,
        mode == RESET,
        mode == HOLD,
    )


@triton.jit
def after_reset(memory: tl.tensor, INITIAL: tl.constexpr, step: Step, tile: Tile) -> tl.tensor:
    return tl.where(step.reset & tile.mask, INITIAL, memory)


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
    """What the runs forward and back share. A copy of the memory is a buffer and an index in it."""

    def __init__(
        self, contents: Tensor, interface: Tensor, modes: Tensor | None, record: Sequence[Tensor]
    ) -> None:
        self.record = Record(*record)
        self.initial_contents = contents.contiguous()
        self.steps = len(interface)
        self.segment_length = contract.segment_length(self.steps)
        self.grid = memory_grid(contents, self.record.weights.shape[2])
        self.checkpoints = self.record.checkpoints.numel() // contents.numel()
        self.interface = interface
        modes = None if modes is None else modes.contiguous()
        self.history = modes, self.record.controls, self.record.weights

    def checkpoint(self, t: int) -> tuple[Tensor, int] | None:
        """The memory that step `t` starts from, if it is kept."""
        segment, offset = divmod(t, self.segment_length)
        if offset or segment > self.checkpoints:
            return None
        return (self.record.checkpoints, segment - 1) if t else (self.initial_contents, 0)


class ForwardRun(Run):
    """Between checkpoints, the memory is updated in place in `final`."""

    def __init__(
        self,
        state: Sequence[Tensor],
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
        reads: Tensor,
    ) -> None:
        super().__init__(state[0], interface, modes, record)
        self.given = contiguous(*state[1:])
        self.final = [tensor.new_empty(tensor.shape) for tensor in state]
        self.reads = reads, *reads.stride()[:2]
        self.partial_reads = self.grid.partial_sums(reads.shape[2])

    def launch(self, kernel: Any, stages: int, t: int, *arguments: object) -> None:
        running = self.final[0], 0
        memories = *(self.checkpoint(t) or running), *(self.checkpoint(t + 1) or running)
        times = t, self.steps, self.record.controls.shape[0]
        common = *times, self.interface, *self.history, *memories, *self.reads, self.partial_reads
        self.grid.launch_stages(kernel, stages, *common, *arguments)


class BackwardRun(Run):
    """The state's gradient is updated in place in `grad_state`."""

    def __init__(
        self,
        state: Sequence[Tensor],
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
        grad_final: Sequence[Tensor],
        grad_reads: Tensor,
        grad_interface: Tensor,
    ) -> None:
        super().__init__(state[0], interface, modes, record)
        self.grad_final = contiguous(*grad_final)
        self.grad_state = [  # a copy that was made anyway may be overwritten
            dense.new_empty(dense.shape) if dense is given else dense
            for dense, given in zip(self.grad_final, grad_final, strict=True)
        ]
        replayed_steps = min(self.segment_length, self.steps) - 1
        self.replayed = interface.new_empty(replayed_steps, *state[0].shape)
        self.grad_reads = grad_reads, *grad_reads.stride()[:2]
        self.grad_interface = grad_interface, self.grid.partial_sums(interface.shape[2])

    def memory_before(self, t: int) -> tuple[Tensor, int]:
        return self.checkpoint(t) or (self.replayed, t % self.segment_length - 1)

    def grads_after(self, t: int) -> Sequence[Tensor]:
        return self.grad_final if t == self.steps - 1 else self.grad_state

    def launch_replay(self, write: Any, start: int, stop: int, *arguments: object) -> None:
        """Rebuild what steps `start` + 1 to `stop` − 1 start from; `write` is a device function."""
        if stop - start > 1:
            memories = *self.memory_before(start), self.replayed
            common = start, stop - 1, self.steps, *self.history, *memories
            self.grid.launch(replay_kernel, *common, *arguments, WRITE=write)

    def launch(self, kernel: Any, stages: int, t: int, *arguments: object) -> None:
        common = t, self.steps, self.interface, *self.history, *self.memory_before(t)
        grads = *self.grad_reads, *self.grad_interface, *self.grads_after(t), *self.grad_state
        self.grid.launch_stages(kernel, stages, *common, *grads, *arguments)


@step_kernel
def replay_kernel(
    start: tl.tensor,
    stop: tl.tensor,
    steps: tl.tensor,
    modes_ptr: tl.tensor,
    controls_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    old_ptr: tl.tensor,
    old_copy: tl.tensor,
    replayed_ptr: tl.tensor,
    choices_ptr: tl.tensor,
    FIELDS: tl.constexpr,
    slots: tl.tensor,
    TILING: tl.constexpr,
    WRITE: tl.constexpr,
) -> None:
    """Writes are elementwise, so a tile stays in registers through the whole segment."""
    span = own_span(slots, TILING)
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = load_tile(memory_at(old_ptr, old_copy, span, TILING), tile)
        for t in range(start, stop):
            step = step_at(t, steps, modes_ptr, controls_ptr, weights_ptr, span, FIELDS, TILING)
            if not step.hold:
                memory = WRITE(memory, step, choices_ptr, tile, FIELDS, TILING)
            store_tile(memory_at(replayed_ptr, t - start, span, TILING), tile, memory)
