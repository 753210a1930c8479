"""What the NTM's steps forward and back both compute. Weights hold the read heads first."""

from typing import NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.erase_add import EraseAdd, erase_add_tile
from tritonmem_kernels.gpu.formulas.interpolate import interpolate
from tritonmem_kernels.gpu.formulas.shift import Rotated, load_rotated
from tritonmem_kernels.gpu.formulas.softmax import Softmax, softmax_of, weigh
from tritonmem_kernels.gpu.interface import load_control
from tritonmem_kernels.gpu.runtime.access import Span, Tile, head_index, own_row
from tritonmem_kernels.gpu.step import Step, after_reset, weights_at


class Heads(NamedTuple):
    keys_ptr: tl.tensor
    new_ptr: tl.tensor  # the step's weights
    old_ptr: tl.tensor  # one for each head
    write: EraseAdd
    reset: tl.tensor  # if so, the old weights count as `first_slot` and then `initial`
    first_slot: tl.tensor
    initial: tl.tensor


class Gating(NamedTuple):
    """All that gives the gated weights at any slot of a row."""

    cosines_ptr: tl.tensor
    content: Softmax
    gate: tl.tensor
    heads: Heads


@triton.jit
def joined(state: tl.tuple, step: Step, TABLE: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    """A pointer a head, through which a state's read and write weights look like one array."""
    WRITERS: tl.constexpr = TABLE.erase.heads
    READERS: tl.constexpr = TILING.heads - WRITERS
    read_ptr = state.read_weights + own_row() * READERS * step.slots
    write_ptr = state.write_weights + (own_row() * WRITERS - READERS) * step.slots
    return tl.where(head_index(TILING) < READERS, read_ptr, write_ptr)


@triton.jit
def heads_at(step: Step, TABLE: tl.constexpr, TILING: tl.constexpr) -> Heads:
    new_ptr = weights_at(step.buffers.record.weights, step.now, step, TILING)
    before_ptr = weights_at(step.buffers.record.weights, step.before, step, TILING)
    erase_ptr, add_ptr = step.controls_ptr + TABLE.erase.start, step.controls_ptr + TABLE.add.start
    return Heads(
        step.controls_ptr + TABLE.keys.start,
        new_ptr,
        tl.where(step.first, joined(step.buffers.given, step, TABLE, TILING), before_ptr),
        EraseAdd(new_ptr + (TILING.heads - TABLE.erase.heads) * step.slots, erase_ptr, add_ptr),
        step.reset,
        TABLE.first_slot.read_weights,  # the write heads start alike
        TABLE.initial.read_weights,
    )


@triton.jit
def weights_after_reset(old: tl.tensor, slot: tl.tensor, heads: Heads) -> tl.tensor:
    return tl.where(heads.reset, tl.where(slot == 0, heads.first_slot, heads.initial), old)


@triton.jit
def gamma_of(step: Step, TABLE: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    return 1.0 + load_control(step, TABLE.gamma, TILING)


@triton.jit
def gating_of(
    step: Step,
    cosines_ptr: tl.tensor,
    summary_ptr: tl.tensor,
    span: Span,
    TABLE: tl.constexpr,
    TILING: tl.constexpr,
) -> Gating:
    strength = load_control(step, TABLE.strength, TILING)
    gate = load_control(step, TABLE.gate, TILING)
    content = softmax_of(summary_ptr, cosines_ptr, strength, span, TILING)
    return Gating(cosines_ptr, content, gate, heads_at(step, TABLE, TILING))


@triton.jit
def load_gated(gating: Gating, rotated: Rotated) -> tl.tensor:
    content = weigh(load_rotated(gating.cosines_ptr, rotated), gating.content)
    old = load_rotated(gating.heads.old_ptr, rotated)
    return interpolate(gating.gate, content, weights_after_reset(old, rotated.slot, gating.heads))


@triton.jit
def write_tile(
    memory: tl.tensor, step: Step, tile: Tile, TABLE: tl.constexpr, TILING: tl.constexpr
) -> tl.tensor:
    memory = after_reset(memory, TABLE.initial.contents, step, tile)
    write = heads_at(step, TABLE, TILING).write
    return erase_add_tile(memory, write, TABLE.erase.heads, tile, TILING)
