"""What LRUA's steps forward and back both compute."""

from typing import NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.lrua_write import LRUAWrite, lrua_write_tile
from tritonmem_kernels.gpu.interface import load_control
from tritonmem_kernels.gpu.runtime.access import Tile, own_row, zero_scalars
from tritonmem_kernels.gpu.step import Step, after_reset, weights_at


class Heads(NamedTuple):
    keys_ptr: tl.tensor
    read_ptr: tl.tensor  # the step's new read weights; the write has the old ones
    write: LRUAWrite


@triton.jit
def heads_at(step: Step, least_ptr: tl.tensor, TABLE: tl.constexpr, TILING: tl.constexpr) -> Heads:
    """`least_ptr` is None for the record's. Without values of their own, heads write their keys."""
    record, keys_ptr = step.buffers.record, step.controls_ptr + TABLE.keys.start
    given_ptr = weights_at(step.buffers.given.read_weights, own_row(), step, TILING)
    write = LRUAWrite(
        tl.where(step.first, given_ptr, weights_at(record.read_weights, step.before, step, TILING)),
        step.controls_ptr + TABLE.values.start if TABLE.values.size else keys_ptr,
        step.controls_ptr + TABLE.gate.start,
        record.least_used + step.now * TILING.heads if least_ptr is None else least_ptr,
        step.reset,
    )
    return Heads(keys_ptr, weights_at(record.read_weights, step.now, step, TILING), write)


@triton.jit
def strength_of(step: Step, TABLE: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    FIELD: tl.constexpr = TABLE.strength
    return load_control(step, FIELD, TILING) if FIELD.size else zero_scalars(TILING) + 1.0


@triton.jit
def write_tile(
    memory: tl.tensor, step: Step, tile: Tile, TABLE: tl.constexpr, TILING: tl.constexpr
) -> tl.tensor:
    memory = after_reset(memory, TABLE.initial.contents, step, tile)
    return lrua_write_tile(memory, heads_at(step, None, TABLE, TILING).write, tile, TILING)
