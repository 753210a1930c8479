"""What the NTM's steps forward and back both compute. Weights hold the read heads first."""

from typing import NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels import contract
from tritonmem_kernels.gpu.formulas.erase_add import EraseAdd, erase_add_tile
from tritonmem_kernels.gpu.formulas.interpolate import interpolate
from tritonmem_kernels.gpu.formulas.shift import zero_taps
from tritonmem_kernels.gpu.formulas.softmax import LOWEST, Softmax, combine_summaries, weigh
from tritonmem_kernels.gpu.interface import Fields, lay_out, load_raw
from tritonmem_kernels.gpu.run import Step, after_reset
from tritonmem_kernels.gpu.runtime.access import (
    Block,
    Span,
    Tile,
    copy_weights,
    load_block,
    load_scalars,
    matrix_places,
)

INITIAL_CONTENTS = tl.constexpr(contract.NTM_INITIAL_CONTENTS)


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
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> Gating:
    strength = load_scalars(step.controls_ptr + FIELDS.strength, TILING)
    gate = load_scalars(step.controls_ptr + FIELDS.gate, TILING)
    content = combine_summaries(summary_ptr, strength, TILING)
    return Gating(cosines_ptr, content, gate, step.old_weights_ptr, step.reset)


@triton.jit
def gate_inputs(gating: Gating, block: Block) -> tuple[tl.tensor, tl.tensor]:
    """The content weights and the previous weights."""
    initial = tl.where(block.slot == 0, 1.0, 0.0)
    previous = tl.where(gating.reset, initial, load_block(gating.old_weights_ptr, block))
    return weigh(load_block(gating.cosines_ptr, block), gating.content), previous


@triton.jit
def load_gated(gating: Gating, block: Block) -> tl.tensor:
    content, previous = gate_inputs(gating, block)
    return interpolate(gating.gate, content, previous)


@triton.jit
def activate_shift(
    interface_ptr: tl.tensor, step: Step, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> None:
    TAPS: tl.constexpr = FIELDS.taps
    if tl.program_id(1) == 0:
        offsets, mask = matrix_places(zero_taps(TAPS, TILING), TILING.heads, TAPS)
        raw = load_raw(interface_ptr, FIELDS.shift + offsets, mask, step, FIELDS)
        peak = tl.max(tl.where(mask, raw, LOWEST), 1, keep_dims=True)
        powers = tl.where(mask, tl.exp(raw - peak), 0.0)
        shift = powers / tl.sum(powers, 1, keep_dims=True)
        tl.store(step.controls_ptr + FIELDS.shift + offsets, shift, mask)


@triton.jit
def activate_shift_backward(
    grad: tl.tensor, step: Step, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> tl.tensor:
    """It is linear in the gradient, so each program can apply it to its own partial sum."""
    offsets, mask = matrix_places(grad, TILING.heads, FIELDS.taps)
    shift = tl.load(step.controls_ptr + FIELDS.shift + offsets, mask, 0.0)
    return shift * (grad - tl.sum(shift * grad, 1, keep_dims=True))


@triton.jit
def write_of(step: Step, slots: tl.tensor, FIELDS: tl.constexpr, TILING: tl.constexpr) -> EraseAdd:
    weights_ptr = step.new_weights_ptr + FIELDS.readers * slots
    return EraseAdd(weights_ptr, step.controls_ptr + FIELDS.erase, step.controls_ptr + FIELDS.add)


@triton.jit
def write_tile(
    memory: tl.tensor,
    step: Step,
    choices_ptr: tl.tensor,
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
    read_ptr: tl.tensor,
    write_ptr: tl.tensor,
    JOIN: tl.constexpr,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    """Join a row of the state's two tensors of weights into one array, or split it into them."""
    READERS: tl.constexpr = FIELDS.readers
    WRITERS: tl.constexpr = FIELDS.writers
    read_ptr += span.row * READERS * span.slots
    write_ptr += span.row * WRITERS * span.slots
    tl.debug_barrier()
    if JOIN:
        copy_weights(read_ptr, joined_ptr, READERS, span, TILING)
        copy_weights(write_ptr, joined_ptr + READERS * span.slots, WRITERS, span, TILING)
    else:
        copy_weights(joined_ptr, read_ptr, READERS, span, TILING)
        copy_weights(joined_ptr + READERS * span.slots, write_ptr, WRITERS, span, TILING)
    tl.debug_barrier()
