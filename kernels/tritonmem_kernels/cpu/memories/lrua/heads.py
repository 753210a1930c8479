"""What LRUA's steps forward and back both look up."""

from typing import Any, NamedTuple

from tritonmem_kernels.contract import RESET
from tritonmem_kernels.cpu.interface import numbers, vectors
from tritonmem_kernels.cpu.runs import Shared, entry_at, fill_initial
from tritonmem_kernels.cpu.runtime.jit import Array, inlined, viewing
from tritonmem_kernels.cpu.simd.rows import copy_rows


class Controls(NamedTuple):
    keys: Array  # [H,W]
    values: Array  # [H,W]: the keys again, unless they are separate
    strength: Array  # [H], or empty
    gate: Array  # [H]


@inlined
def split_controls(fields: Any, row: Array) -> Controls:
    values = vectors(row, fields.values if fields.values.size else fields.keys)
    strength, gate = numbers(row, fields.strength), numbers(row, fields.gate)
    return Controls(vectors(row, fields.keys), values, strength, gate)


@viewing
def previous_weights(shared: Shared, t: int, b: int, mode: int, scratch: Array) -> Array:
    """The read weights that step t starts from."""
    if mode == RESET:
        fill_initial(scratch, shared.initial.read_weights)
        return scratch
    if t:
        return entry_at(shared.record.read_weights, t - 1, b)
    given = shared.given.read_weights[b]
    if given.strides[1] == given.itemsize:
        return given
    copy_rows(scratch, given)
    return scratch
