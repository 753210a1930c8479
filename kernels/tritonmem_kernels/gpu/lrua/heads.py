"""What LRUA's steps forward and back both compute. The record's weights are the read weights."""

import functools

import triton
import triton.language as tl

from tritonmem_kernels.contract import LRUASettings
from tritonmem_kernels.gpu.formulas.lrua_write import LRUAWrite, lrua_write_tile
from tritonmem_kernels.gpu.interface import Fields, lay_out
from tritonmem_kernels.gpu.runtime.access import Tile, load_scalars, zero_scalars
from tritonmem_kernels.gpu.step import Step, after_reset


@functools.cache
def fields(settings: LRUASettings) -> Fields:
    heads, keys = settings.heads, settings.heads * settings.width
    values, strength = keys * settings.separate_values, heads * settings.key_strength
    return lay_out((keys, values, strength, heads, 0, 0, 0, 0), heads, heads, taps=0)


@triton.jit
def strength_of(step: Step, FIELDS: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    if FIELDS.strength < FIELDS.gate:
        strength = load_scalars(step.controls_ptr + FIELDS.strength, TILING)
    else:
        strength = zero_scalars(TILING) + 1.0
    return strength


@triton.jit
def write_of(
    step: Step, least_ptr: tl.tensor, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> LRUAWrite:
    """Without values of their own, the heads write their keys."""
    return LRUAWrite(
        step.old_weights_ptr,
        step.controls_ptr + (FIELDS.written if FIELDS.written < FIELDS.strength else 0),
        step.controls_ptr + FIELDS.gate,
        least_ptr,
        step.reset,
    )


@triton.jit
def write_tile(
    memory: tl.tensor, step: Step, tile: Tile, FIELDS: tl.constexpr, TILING: tl.constexpr
) -> tl.tensor:
    write = write_of(step, step.choices_ptr, FIELDS, TILING)
    return lrua_write_tile(after_reset(memory, 0.0, step, tile), write, tile, TILING)
