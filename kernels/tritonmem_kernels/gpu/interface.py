"""A step's first and last stages: from the raw interface to the controls, and from sums back out.

The controls are the activated interface, in the same layout. The programs of a batch row share
the columns among themselves.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels.gpu.formulas.activations import sigmoid_slope, softplus, tanh, tanh_slope
from tritonmem_kernels.gpu.formulas.sums import sum_along
from tritonmem_kernels.gpu.runtime.access import Span
from tritonmem_kernels.gpu.step import Step


class Fields(NamedTuple):
    """The column at which each field starts, after the keys at 0. Absent fields are empty."""

    written: int  # LRUA's values, a name that Triton's tuples have taken
    strength: int
    gate: int
    shift: int
    gamma: int
    erase: int
    add: int
    size: int
    readers: int
    writers: int
    taps: int


def lay_out(sizes: Sequence[int], readers: int, writers: int, taps: int) -> Fields:
    """From the sizes of the keys and of each field after them."""
    return Fields._make([*accumulate(sizes), readers, writers, taps])


@triton.jit
def by_field(
    column: tl.tensor,
    squashed: tl.tensor,
    strength: tl.tensor,
    gated: tl.tensor,
    shift: tl.tensor,
    gamma: tl.tensor,
    FIELDS: tl.constexpr,
) -> tl.tensor:
    """Pick `squashed` for keys, values and add, and `gated` for gate and erase."""
    out = tl.where(column < FIELDS.add, gated, squashed)
    out = tl.where(column < FIELDS.erase, gamma, out)
    out = tl.where(column < FIELDS.gamma, shift, out)
    out = tl.where(column < FIELDS.shift, gated, out)
    out = tl.where(column < FIELDS.gate, strength, out)
    return tl.where(column < FIELDS.strength, squashed, out)


@triton.jit
def load_raw(column: tl.tensor, mask: tl.tensor, step: Step) -> tl.tensor:
    """Padding may hold anything, and counts as zero."""
    raw = tl.load(step.interface_ptr + column, mask, 0.0)
    return tl.where(step.hold, 0.0, raw)


@triton.jit
def activate(step: Step, FIELDS: tl.constexpr, TILING: tl.constexpr) -> None:
    """Activate all but the shift, whose softmax is not elementwise."""
    COLUMNS: tl.constexpr = TILING.column_block
    for first in range(tl.program_id(1) * COLUMNS, FIELDS.size, tl.num_programs(1) * COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        live = (column < FIELDS.size) & ((column < FIELDS.shift) | (column >= FIELDS.gamma))
        raw = load_raw(column, live, step)
        positive = softplus(raw)
        out = by_field(column, tanh(raw), positive, tl.sigmoid(raw), raw, 1.0 + positive, FIELDS)
        tl.store(step.controls_ptr + column, out, live)


@triton.jit
def sum_parts(
    partial_ptr: tl.tensor,
    column: tl.tensor,
    SIZE: tl.constexpr,
    step: Step,
    span: Span,
    TILING: tl.constexpr,
) -> tl.tensor:
    """Some columns' totals in partial sums [B,parts,SIZE]. A held row has none, and gets zeros."""
    part = tl.arange(0, TILING.part_block)[:, None]
    partial_ptr += span.row * span.parts * SIZE
    shares = tl.load(partial_ptr + part * SIZE + column, (part < span.parts) & (column < SIZE), 0.0)
    return tl.where(step.hold, 0.0, sum_along(shares, 0))


@triton.jit
def activate_backward(
    grad_interface_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    step: Step,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    """From the partial sums of the controls' gradient, whose shift is already that of the raw."""
    COLUMNS: tl.constexpr = TILING.column_block
    for first in range(tl.program_id(1) * COLUMNS, FIELDS.size, tl.num_programs(1) * COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        live = column < FIELDS.size
        raw = load_raw(column, live, step)
        gated, squashed = tl.sigmoid(raw), tanh(raw)
        slope = by_field(
            column, tanh_slope(squashed), gated, sigmoid_slope(gated), 1.0, gated, FIELDS
        )
        grad = sum_parts(partial_ptr, column, FIELDS.size, step, span, TILING)
        tl.store(grad_interface_ptr + column, grad * slope, live)


@triton.jit
def store_reads(
    reads_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    step: Step,
    span: Span,
    FIELDS: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    COLUMNS: tl.constexpr = TILING.column_block
    SIZE: tl.constexpr = FIELDS.readers * TILING.width
    for first in range(tl.program_id(1) * COLUMNS, SIZE, tl.num_programs(1) * COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        reads = sum_parts(partial_ptr, column, SIZE, step, span, TILING)
        tl.store(reads_ptr + column, reads, column < SIZE)
