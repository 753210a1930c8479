"""What a memory's stages are given: one batch row at one step, and its contents tile by tile.

A memory of a single tile is `resident` through a whole sequence: the tile that a step changes,
`held`, passes from stage to stage in registers. That is the contents forward and their gradient
backward. Stages reach it through `fetch` and `put`, and so serve either case.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels import contract
from tritonmem_kernels.gpu.runtime.access import Span, Tile, entry, load_tile, store_tile, tile_at

RUN = tl.constexpr(contract.RUN)
RESET = tl.constexpr(contract.RESET)
HOLD = tl.constexpr(contract.HOLD)
EPS = tl.constexpr(contract.COSINE_EPS)


class Buffers(NamedTuple):
    """A run's tensors, which kernels get as pointers. One that is absent is the number 0."""

    interface: Any
    modes: Any
    given: Any  # the state; this and the next three go by the description's names
    record: Any
    checkpoints: Any
    between: Any  # the checkpointed tensors between checkpoints: final ones, or a replayed segment
    partial: Any  # [B,parts,·]: each program's share of the reads, or of the controls' gradient
    own: Any  # scratch and settings that only the memory's stages look into


class Gradients(NamedTuple):
    """What the way back has besides. The first three go by the description's names."""

    final: Any
    state: Any  # carried from step to step, and so at last that of the given state
    traced: Any
    interface: Any


class Step(NamedTuple):
    buffers: Buffers
    interface_ptr: tl.tensor
    controls_ptr: tl.tensor
    now: tl.tensor  # this step's row in each entry of the record, taken as [steps·B,...]
    before: tl.tensor  # the previous step's; the first step starts from the given state instead
    slots: tl.tensor
    reset: tl.tensor
    hold: tl.tensor
    first: tl.tensor  # of the sequence
    last: tl.tensor


class Flow(NamedTuple):
    """Where a step forward finds and leaves the contents, which may be one place, and its reads."""

    old_ptr: tl.tensor
    new_ptr: tl.tensor
    reads_ptr: tl.tensor
    final: Any  # the state to fill, of the whole batch


class Backflow(NamedTuple):
    """The same for a step back. The gradients of old and new may be one place."""

    memory_ptr: tl.tensor  # the contents that the step started from
    grad_new_ptr: tl.tensor
    grad_old_ptr: tl.tensor
    grad_reads_ptr: tl.tensor
    grad_interface_ptr: tl.tensor
    grads: Gradients  # of the whole batch


@triton.jit
def step_at(
    t: tl.tensor,
    steps: tl.tensor,
    kept_steps: tl.tensor,
    buffers: Buffers,
    span: Span,
    TABLE: tl.constexpr,
) -> Step:
    """`kept_steps` is the length of the record's rings, or None if they hold every step."""
    index = entry(t)
    mode = tl.load(buffers.modes + index) if buffers.modes.dtype.is_ptr() else tl.cast(RUN, tl.int8)
    now = index if kept_steps is None else entry(t % kept_steps)
    return Step(
        buffers,
        buffers.interface + index * TABLE.interface_size,
        buffers.record.controls + now * TABLE.interface_size,
        now,
        entry(t - 1 if kept_steps is None else (t + kept_steps - 1) % kept_steps),
        span.slots,
        mode == RESET,
        mode == HOLD,
        t == 0,
        t == steps - 1,
    )


@triton.jit
def weights_at(rows_ptr: tl.tensor, row: tl.tensor, step: Step, TILING: tl.constexpr) -> tl.tensor:
    """A row of an array [rows,H,N]."""
    return rows_ptr + row * TILING.heads * step.slots


@triton.jit
def memory_at(
    copies_ptr: tl.tensor, copy: tl.tensor, span: Span, TILING: tl.constexpr
) -> tl.tensor:
    return copies_ptr + entry(copy) * span.slots * TILING.width


@triton.jit
def checkpoint_at(
    segment: tl.tensor, buffers: Buffers, span: Span, TILING: tl.constexpr
) -> tl.tensor:
    """The contents that a segment starts from."""
    given_ptr = memory_at(buffers.given.contents, 0, span, TILING)
    later_ptr = memory_at(buffers.checkpoints.contents, segment - 1, span, TILING)
    return tl.where(segment == 0, given_ptr, later_ptr)


@triton.jit
def after_reset(memory: tl.tensor, INITIAL: tl.constexpr, step: Step, tile: Tile) -> tl.tensor:
    return tl.where(step.reset, tl.where(tile.mask, INITIAL, 0.0), memory)


@triton.jit
def take_hold(memory_ptr: tl.tensor, span: Span, TILING: tl.constexpr) -> tl.tensor:
    """The first value of `held`, which is unused unless the memory is resident."""
    return (
        load_tile(memory_ptr, tile_at(0, span, TILING))
        if TILING.resident
        else tl.zeros((), tl.float32)
    )


@triton.jit
def fetch(held: tl.tensor, memory_ptr: tl.tensor, tile: Tile, TILING: tl.constexpr) -> tl.tensor:
    return held if TILING.resident else load_tile(memory_ptr, tile)


@triton.jit
def put(
    held: tl.tensor, memory_ptr: tl.tensor, tile: Tile, memory: tl.tensor, TILING: tl.constexpr
) -> tl.tensor:
    """Return the new `held`."""
    if TILING.resident:
        held = memory
    else:
        tl.debug_barrier()  # the update is in place
        store_tile(memory_ptr, tile, memory)
    return held


@triton.jit
def pass_on(source_ptr: tl.tensor, target_ptr: tl.tensor, span: Span, TILING: tl.constexpr) -> None:
    """Take the contents, or their gradient, unchanged through a step of padding."""
    if not TILING.resident:
        for offset in range(0, TILING.span_slots, TILING.tile_slots):
            tile = tile_at(offset, span, TILING)
            put(0.0, target_ptr, tile, load_tile(source_ptr, tile), TILING)
