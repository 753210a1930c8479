"""A step's first and last stages: from the raw interface to the controls, and from sums back out.

The controls are the activated interface, in the same layout, which `TABLE` gives. The programs of
a batch row share the columns among themselves.
"""

import triton
import triton.language as tl

from tritonmem_kernels import description
from tritonmem_kernels.gpu.formulas.activations import sigmoid_slope, softplus, tanh, tanh_slope
from tritonmem_kernels.gpu.formulas.softmax import LOWEST
from tritonmem_kernels.gpu.formulas.sums import sum_along
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    load_scalars,
    matrix_places,
    own_partial,
    zero_rows,
)
from tritonmem_kernels.gpu.step import Step

SIGMOID = tl.constexpr(description.SIGMOID)
SOFTPLUS = tl.constexpr(description.SOFTPLUS)
SOFTMAX = tl.constexpr(description.SOFTMAX)


@triton.jit
def activated_by(column: tl.tensor, ACTIVATION: tl.constexpr, TABLE: tl.constexpr) -> tl.tensor:
    """Whether each column is in a field with this activation."""
    found = tl.full(column.shape, False, tl.int1)
    for index in tl.static_range(len(TABLE.fields)):
        if TABLE.fields[index].activation == ACTIVATION:
            found |= (column >= TABLE.fields[index].start) & (column < TABLE.fields[index].stop)
    return found


@triton.jit
def load_raw(column: tl.tensor, mask: tl.tensor, step: Step) -> tl.tensor:
    """Padding may hold anything, and counts as zero."""
    raw = tl.load(step.interface_ptr + column, mask, 0.0)
    return tl.where(step.hold, 0.0, raw)


@triton.jit
def activate_softmax(step: Step, FIELD: tl.constexpr, TILING: tl.constexpr) -> None:
    offsets, mask = matrix_places(zero_rows(FIELD.size, TILING), FIELD.heads, FIELD.size)
    raw = load_raw(FIELD.start + offsets, mask, step)
    peak = tl.max(tl.where(mask, raw, LOWEST), 1, keep_dims=True)
    powers = tl.where(mask, tl.exp(raw - peak), 0.0)
    tl.store(step.controls_ptr + FIELD.start + offsets, powers / sum_along(powers, 1), mask)


@triton.jit
def activate(step: Step, TABLE: tl.constexpr, TILING: tl.constexpr) -> None:
    """A softmax needs all of a head's columns, so the first program does those fields alone."""
    COLUMNS: tl.constexpr = TILING.column_block
    SIZE: tl.constexpr = TABLE.interface_size
    for first in range(tl.program_id(1) * COLUMNS, SIZE, tl.num_programs(1) * COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        live = (column < SIZE) & ~activated_by(column, SOFTMAX, TABLE)
        raw = load_raw(column, live, step)
        out = tl.where(activated_by(column, SIGMOID, TABLE), tl.sigmoid(raw), tanh(raw))
        out = tl.where(activated_by(column, SOFTPLUS, TABLE), softplus(raw), out)
        tl.store(step.controls_ptr + column, out, live)
    for index in tl.static_range(len(TABLE.fields)):
        if TABLE.fields[index].activation == SOFTMAX and tl.program_id(1) == 0:
            activate_softmax(step, TABLE.fields[index], TILING)


@triton.jit
def load_control(step: Step, FIELD: tl.constexpr, TILING: tl.constexpr) -> tl.tensor:
    """A field of one number for every head: [head_block,1]."""
    return load_scalars(step.controls_ptr + FIELD.start, TILING)


@triton.jit
def store_share(
    grad: tl.tensor, FIELD: tl.constexpr, step: Step, span: Span, TABLE: tl.constexpr
) -> None:
    """Store this program's share of the gradient of a field's controls, which has a row a head.

    A softmax is undone here, where a head's numbers are together. That is linear in the gradient,
    so the shares still add up.
    """
    offsets, mask = matrix_places(grad, FIELD.heads, FIELD.size)
    if FIELD.activation == SOFTMAX:
        softmax = tl.load(step.controls_ptr + FIELD.start + offsets, mask, 0.0)
        grad = softmax * (grad - sum_along(softmax * grad, 1))
    if FIELD.size:
        share_ptr = own_partial(step.buffers.partial, span, TABLE.interface_size)
        tl.store(share_ptr + FIELD.start + offsets, grad, mask)


@triton.jit
def sum_parts(
    column: tl.tensor, SIZE: tl.constexpr, step: Step, span: Span, TILING: tl.constexpr
) -> tl.tensor:
    """Some columns' totals in partial sums [B,parts,SIZE]. A held row has none, and gets zeros."""
    part = tl.arange(0, TILING.part_block)[:, None]
    partial_ptr = step.buffers.partial + span.row * span.parts * SIZE
    shares = tl.load(partial_ptr + part * SIZE + column, (part < span.parts) & (column < SIZE), 0.0)
    return tl.where(step.hold, 0.0, sum_along(shares, 0))


@triton.jit
def activate_backward(
    grad_interface_ptr: tl.tensor, step: Step, span: Span, TABLE: tl.constexpr, TILING: tl.constexpr
) -> None:
    """Add up what `store_share` left, and take it back through the elementwise activations."""
    COLUMNS: tl.constexpr = TILING.column_block
    SIZE: tl.constexpr = TABLE.interface_size
    for first in range(tl.program_id(1) * COLUMNS, SIZE, tl.num_programs(1) * COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        raw = load_raw(column, column < SIZE, step)
        sigmoid = tl.sigmoid(raw)
        slope = tl.where(activated_by(column, SOFTMAX, TABLE), 1.0, tanh_slope(tanh(raw)))
        slope = tl.where(activated_by(column, SIGMOID, TABLE), sigmoid_slope(sigmoid), slope)
        slope = tl.where(activated_by(column, SOFTPLUS, TABLE), sigmoid, slope)
        grad = sum_parts(column, SIZE, step, span, TILING)
        tl.store(grad_interface_ptr + column, grad * slope, column < SIZE)


@triton.jit
def store_reads(
    reads_ptr: tl.tensor, step: Step, span: Span, TABLE: tl.constexpr, TILING: tl.constexpr
) -> None:
    COLUMNS: tl.constexpr = TILING.column_block
    SIZE: tl.constexpr = TABLE.read_size
    for first in range(tl.program_id(1) * COLUMNS, SIZE, tl.num_programs(1) * COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        tl.store(reads_ptr + column, sum_parts(column, SIZE, step, span, TILING), column < SIZE)
