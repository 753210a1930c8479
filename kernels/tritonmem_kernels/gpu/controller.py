"""The controller's phases for one batch row at one step, on the buffers that `loop` describes."""

from typing import NamedTuple

import triton
import triton.language as tl

from tritonmem_kernels import contract
from tritonmem_kernels.gpu.formulas.activations import relu, tanh, tanh_slope
from tritonmem_kernels.gpu.formulas.cell import gru, gru_backward, lstm, lstm_backward
from tritonmem_kernels.gpu.phases import CELL, GATES, INTERFACE
from tritonmem_kernels.gpu.product import add_product
from tritonmem_kernels.gpu.runtime.access import entry

LSTM = tl.constexpr(contract.LSTM)
GRU = tl.constexpr(contract.GRU)
TANH = tl.constexpr(contract.TANH)


class LayerRow(NamedTuple):
    """A row of each of a layer's buffers, or of their gradients."""

    carried_ptr: tl.tensor
    seen_ptr: tl.tensor
    old_ptr: tl.tensor  # the state in `seen`
    new_ptr: tl.tensor  # the state in the next step's `carried`
    gates_ptr: tl.tensor
    output_ptr: tl.tensor


@triton.jit
def layer_row(layer: tl.tuple, t: tl.tensor, DEPTH: tl.constexpr, SIZES: tl.constexpr) -> LayerRow:
    BELOW: tl.constexpr = SIZES.hidden if DEPTH else SIZES.reads
    COLUMNS: tl.constexpr = BELOW + SIZES.state
    ABOVE: tl.constexpr = SIZES.hidden + (SIZES.reads if SIZES.layers - 1 == DEPTH else SIZES.state)
    index = entry(t)
    return LayerRow(
        layer.carried + index * COLUMNS,
        layer.seen + index * COLUMNS,
        layer.seen + index * COLUMNS + BELOW,
        layer.carried + entry(t + 1) * COLUMNS + BELOW,
        layer.gates + index * SIZES.gates,
        layer.output + index * ABOVE,
    )


@triton.jit
def load_gates(gates_ptr: tl.tensor, live: tl.tensor, SIZE: tl.constexpr) -> tl.tuple:
    return (
        tl.load(gates_ptr, live, 0.0),
        tl.load(gates_ptr + SIZE, live, 0.0),
        tl.load(gates_ptr + 2 * SIZE, live, 0.0),
        tl.load(gates_ptr + 3 * SIZE, live, 0.0),
    )


@triton.jit
def add_to(out_ptr: tl.tensor, values: tl.tensor, live: tl.tensor) -> None:
    total = tl.load(out_ptr, live, 0.0) + values
    tl.debug_barrier()  # the update is in place
    tl.store(out_ptr, total, live)


@triton.jit
def add_masked(
    out_ptr: tl.tensor, x_ptr: tl.tensor, mask_ptr: tl.tensor, column: tl.tensor, live: tl.tensor
) -> None:
    """No NaN passes a mask of 0."""
    x, mask = tl.load(x_ptr + column, live, 0.0), tl.load(mask_ptr + column, live, 0.0)
    add_to(out_ptr + column, tl.where(mask == 0, 0.0, x * mask), live)


@triton.jit
def cell(row: LayerRow, column: tl.tensor, live: tl.tensor, SIZES: tl.constexpr) -> None:
    HIDDEN: tl.constexpr = SIZES.hidden
    gates_ptr = row.gates_ptr + column
    if SIZES.cell == LSTM:
        old_c = tl.load(row.old_ptr + HIDDEN + column, live, 0.0)
        _, _, _, o, c = lstm(load_gates(gates_ptr, live, HIDDEN), old_c)
        tl.store(row.new_ptr + HIDDEN + column, c, live)
        h = o * tanh(c)
    elif SIZES.cell == GRU:
        _, z, n = gru(load_gates(gates_ptr, live, HIDDEN))
        h = (1.0 - z) * n + z * tl.load(row.old_ptr + column, live, 0.0)
    elif SIZES.cell == TANH:
        h = tanh(tl.load(gates_ptr, live, 0.0))
    else:
        h = relu(tl.load(gates_ptr, live, 0.0))
    if SIZES.state:
        tl.store(row.new_ptr + column, h, live)
    tl.store(row.output_ptr + column, h, live)


@triton.jit
def cell_backward(
    row: LayerRow, grad: LayerRow, column: tl.tensor, live: tl.tensor, SIZES: tl.constexpr
) -> None:
    """Fill the gates' gradient, and add to that of the state what does not pass through them."""
    HIDDEN: tl.constexpr = SIZES.hidden
    gates_ptr, grad_gates_ptr = row.gates_ptr + column, grad.gates_ptr + column
    grad_h = tl.load(grad.output_ptr + column, live, 0.0)
    if SIZES.state:
        grad_h += tl.load(grad.new_ptr + column, live, 0.0)
    if SIZES.gates > HIDDEN:
        gates = load_gates(gates_ptr, live, HIDDEN)
        direct = HIDDEN + column if SIZES.cell == LSTM else column  # c, or h
        old = tl.load(row.old_ptr + direct, live, 0.0)
        if SIZES.cell == LSTM:
            grad_c = tl.load(grad.new_ptr + direct, live, 0.0)
            grad_gates, grad_old = lstm_backward(grad_h, grad_c, gates, old)
        else:
            grad_gates, grad_old = gru_backward(grad_h, gates, old)
        add_to(grad.old_ptr + direct, grad_old, live)
        for index in tl.static_range(4):
            tl.store(grad_gates_ptr + index * HIDDEN, grad_gates[index], live)
    elif SIZES.cell == TANH:
        tl.store(grad_gates_ptr, grad_h * tanh_slope(tanh(tl.load(gates_ptr, live, 0.0))), live)
    else:
        tl.store(grad_gates_ptr, tl.where(tl.load(gates_ptr, live, 0.0) <= 0, 0.0, grad_h), live)


@triton.jit
def controller_phase(
    STRETCH: tl.constexpr,
    INDEX: tl.constexpr,
    t: tl.tensor,
    controller: tl.tuple,
    gradients: tl.tuple,
    SIZES: tl.constexpr,
) -> None:
    """Forward if `gradients` is None. The programs of a row share the columns of a mask or cell."""
    KIND: tl.constexpr = STRETCH.kinds[INDEX]
    DEPTH: tl.constexpr = STRETCH.numbers[INDEX]
    THREADS: tl.constexpr = STRETCH.threads
    layers, masks, interface_ptr, matrix_ptr = controller
    BELOW: tl.constexpr = SIZES.hidden if DEPTH else SIZES.reads
    INPUTS: tl.constexpr = BELOW + SIZES.recurrent
    row, weight_ptr = layer_row(layers[DEPTH], t, DEPTH, SIZES), layers[DEPTH].weight
    if gradients is not None:
        grad_layers, interface_ptr = gradients
        grad = layer_row(grad_layers[DEPTH], t, DEPTH, SIZES)
    interface_ptr += entry(t) * SIZES.interface

    if KIND == GATES and gradients is None:
        add_product(row.gates_ptr, row.seen_ptr, weight_ptr, INPUTS, SIZES.gates, THREADS)
    elif KIND == GATES:
        add_product(grad.seen_ptr, grad.gates_ptr, weight_ptr, SIZES.gates, INPUTS, THREADS)
    elif KIND == INTERFACE and gradients is None:
        add_product(
            interface_ptr, row.output_ptr, matrix_ptr, SIZES.hidden, SIZES.interface, THREADS
        )
    elif KIND == INTERFACE:
        add_product(
            grad.output_ptr, interface_ptr, matrix_ptr, SIZES.interface, SIZES.hidden, THREADS
        )
    else:
        SIZE: tl.constexpr = SIZES.hidden if KIND == CELL else BELOW + SIZES.state
        for first in range(tl.program_id(1) * THREADS, SIZE, tl.num_programs(1) * THREADS):
            column = first + tl.arange(0, THREADS)
            live, mask_ptr = column < SIZE, masks[DEPTH] + entry(t) * SIZE
            if KIND == CELL and gradients is None:
                cell(row, column, live, SIZES)
            elif KIND == CELL:
                cell_backward(row, grad, column, live, SIZES)
            elif gradients is None:
                add_masked(row.seen_ptr, row.carried_ptr, mask_ptr, column, live)
            else:
                add_masked(grad.carried_ptr, grad.seen_ptr, mask_ptr, column, live)
