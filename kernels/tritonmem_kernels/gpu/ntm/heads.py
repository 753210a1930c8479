"""What the NTM's steps forward and back both compute. Weights hold the read heads first."""

import functools
from typing import NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels import contract
from tritonmem_kernels.gpu.formulas.erase_add import EraseAdd, erase_add_tile
from tritonmem_kernels.gpu.formulas.interpolate import interpolate
from tritonmem_kernels.gpu.formulas.shift import Rotated, load_rotated, zero_taps
from tritonmem_kernels.gpu.formulas.softmax import LOWEST, Softmax, softmax_of, weigh
from tritonmem_kernels.gpu.formulas.sums import sum_along
from tritonmem_kernels.gpu.interface import Fields, lay_out, load_raw
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    Tile,
    copy_weights,
    load_scalars,
    matrix_places,
)
from tritonmem_kernels.gpu.step import Step, after_reset

INITIAL_CONTENTS = tl.constexpr(contract.NTM_INITIAL_CONTENTS)


@functools.cache
def fields(settings: contract.NTMSettings) -> Fields:
    _, width, readers, writers, shift_range = settings
    heads, taps, vectors = readers + writers, 2 * shift_range + 1, writers * width
    sizes = heads * width, 0, heads, heads, heads * taps, heads, vectors, vectors
    return lay_out(sizes, readers, writers, taps)


class Gating(NamedTuple):
    """All that gives the gated weights at any slot of a row."""

    cosines_ptr: tl.tensor
    content: Softmax
    gate: tl.tensor
    old_weights_ptr: tl.tensor
    reset: tl.tensor


@triton.jit
def gating_of(
    step: Step,
    cosines_ptr: tl.tensor,
    summary_ptr: tl.tensor,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> Gating:
    strength = load_scalars(step.controls_ptr + FIELDS.strength, TILING)
    gate = load_scalars(step.controls_ptr + FIELDS.gate, TILING)
    content = softmax_of(summary_ptr, cosines_ptr, strength, span, TILING)
    return Gating(cosines_ptr, content, gate, step.old_weights_ptr, step.reset)


@triton.jit
def weights_after_reset(weights: tl.tensor, reset: tl.tensor, slot: tl.tensor) -> tl.tensor:
    return tl.where(reset, tl.where(slot == 0, 1.0, 0.0), weights)


@triton.jit
def load_gated(gating: Gating, rotated: Rotated) -> tl.tensor:
    content = weigh(load_rotated(gating.cosines_ptr, rotated), gating.content)
    old = load_rotated(gating.old_weights_ptr, rotated)
    return interpolate(gating.gate, content, weights_after_reset(old, gating.reset, rotated.slot))


@triton.jit
def activate_shift(step: Step, FIELDS: tl.constexpr, TILING: tl.constexpr) -> None:
    TAPS: tl.constexpr = FIELDS.taps
    if tl.program_id(1) == 0:
        offsets, mask = matrix_places(zero_taps(TILING), TILING.heads, TAPS)
        raw = load_raw(FIELDS.shift + offsets, mask, step)
        peak = tl.max(tl.where(mask, raw, LOWEST), 1, keep_dims=True)
        powers = tl.where(mask, tl.exp(raw - peak), 0.0)
        shift = powers / sum_along(powers, 1)
        tl.store(step.controls_ptr + FIELDS.shift + offsets, shift, mask)


@triton.jit
def activate_shift_backward(
    grad: tl.tensor, step: Step, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> tl.tensor:
    """It is linear in the gradient, so each program can apply it to its own partial sum."""
    offsets, mask = matrix_places(grad, TILING.heads, FIELDS.taps)
    shift = tl.load(step.controls_ptr + FIELDS.shift + offsets, mask, 0.0)
    return shift * (grad - sum_along(shift * grad, 1))


@triton.jit
def write_of(step: Step, slots: tl.tensor, FIELDS: tl.constexpr, TILING: tl.constexpr) -> EraseAdd:
    weights_ptr = step.new_weights_ptr + FIELDS.readers * slots
    return EraseAdd(weights_ptr, step.controls_ptr + FIELDS.erase, step.controls_ptr + FIELDS.add)


@triton.jit
def write_tile(
    memory: tl.tensor,
    step: Step,
    tile: Tile,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tensor:
    memory = after_reset(memory, INITIAL_CONTENTS, step, tile)
    write = write_of(step, tile.slots, FIELDS, TILING)
    return erase_add_tile(memory, write, FIELDS.writers, tile, TILING)


@triton.jit
def exchange_heads(
    joined_ptr: tl.tensor,
    apart: tl.tuple,
    JOIN: tl.constexpr,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    """Join a row of the state's two tensors of weights into one array, or split it into them."""
    READERS: tl.constexpr = FIELDS.readers
    WRITERS: tl.constexpr = FIELDS.writers
    read_ptr = apart[0] + span.row * READERS * span.slots
    write_ptr = apart[1] + span.row * WRITERS * span.slots
    tl.debug_barrier()
    if JOIN:
        copy_weights(read_ptr, joined_ptr, READERS, span, TILING)
        copy_weights(write_ptr, joined_ptr + READERS * span.slots, WRITERS, span, TILING)
    else:
        copy_weights(joined_ptr, read_ptr, READERS, span, TILING)
        copy_weights(joined_ptr + READERS * span.slots, write_ptr, WRITERS, span, TILING)
    tl.debug_barrier()
