"""The controller's elementwise kernels, as `loop` describes them.

Their matrices are slices of the scan's buffers, whose alignment changes with the step and the
batch size. So that neither compiles anything new, no argument is specialised.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritonmem_kernels import contract
from tritonmem_kernels.gpu.formulas.activations import relu, sigmoid_slope, tanh, tanh_slope

LSTM = tl.constexpr(contract.LSTM)
GRU = tl.constexpr(contract.GRU)
TANH = tl.constexpr(contract.TANH)
BLOCK = tl.constexpr(128)  # one column a thread


def _unspecialised(function: Any) -> Any:
    names = [name for name in function.__annotations__ if name.islower()]
    return triton.jit(function, do_not_specialize=names)


@triton.jit
def own_columns(size: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    blocks = tl.cdiv(size, BLOCK)
    column = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    return (tl.program_id(0) // blocks).to(tl.int64), column, column < size


@triton.jit
def load_gates(gates_ptr: tl.tensor, size: tl.tensor, live: tl.tensor) -> tl.tuple:
    return (
        tl.load(gates_ptr, live, 0.0),
        tl.load(gates_ptr + size, live, 0.0),
        tl.load(gates_ptr + 2 * size, live, 0.0),
        tl.load(gates_ptr + 3 * size, live, 0.0),
    )


@triton.jit
def store_gates(gates_ptr: tl.tensor, gates: tl.tuple, size: tl.tensor, live: tl.tensor) -> None:
    for index in tl.static_range(4):
        tl.store(gates_ptr + index * size, gates[index], live)


@triton.jit
def add_to(out_ptr: tl.tensor, values: tl.tensor, live: tl.tensor) -> None:
    total = tl.load(out_ptr, live, 0.0) + values
    tl.debug_barrier()  # where a program has more threads than columns, several load each
    tl.store(out_ptr, total, live)


@triton.jit
def lstm(gates: tl.tuple, old_c: tl.tensor) -> tl.tuple:
    i, f, g, o = tl.sigmoid(gates[0]), tl.sigmoid(gates[1]), tanh(gates[2]), tl.sigmoid(gates[3])
    return i, f, g, o, f * old_c + i * g


@triton.jit
def lstm_backward(
    grad_h: tl.tensor, grad_c: tl.tensor, gates: tl.tuple, old_c: tl.tensor
) -> tuple[tl.tuple, tl.tensor]:
    i, f, g, o, c = lstm(gates, old_c)
    squashed = tanh(c)
    grad_c += grad_h * o * tanh_slope(squashed)
    grad_gates = (
        grad_c * g * sigmoid_slope(i),
        grad_c * old_c * sigmoid_slope(f),
        grad_c * i * tanh_slope(g),
        grad_h * squashed * sigmoid_slope(o),
    )
    return grad_gates, grad_c * f


@triton.jit
def gru(gates: tl.tuple) -> tl.tuple:
    r, z = tl.sigmoid(gates[0]), tl.sigmoid(gates[1])
    return r, z, tanh(gates[2] + r * gates[3])


@triton.jit
def gru_backward(
    grad_h: tl.tensor, gates: tl.tuple, old_h: tl.tensor
) -> tuple[tl.tuple, tl.tensor]:
    r, z, n = gru(gates)
    grad_n = grad_h * (1.0 - z) * tanh_slope(n)
    grad_r = grad_n * gates[3] * sigmoid_slope(r)
    return (grad_r, grad_h * (old_h - n) * sigmoid_slope(z), grad_n, grad_n * r), grad_h * z


@_unspecialised
def cell_kernel(
    gates_ptr: tl.tensor,
    gates_stride: tl.tensor,
    old_ptr: tl.tensor,
    old_stride: tl.tensor,
    new_ptr: tl.tensor,
    new_stride: tl.tensor,
    output_ptr: tl.tensor,
    output_stride: tl.tensor,
    size: tl.tensor,
    KIND: tl.constexpr,
) -> None:
    row, column, live = own_columns(size)
    gates_ptr += row * gates_stride + column
    if KIND == LSTM:
        old_c = tl.load(old_ptr + row * old_stride + size + column, live, 0.0)
        _, _, _, o, c = lstm(load_gates(gates_ptr, size, live), old_c)
        tl.store(new_ptr + row * new_stride + size + column, c, live)
        h = o * tanh(c)
    elif KIND == GRU:
        _, z, n = gru(load_gates(gates_ptr, size, live))
        h = (1.0 - z) * n + z * tl.load(old_ptr + row * old_stride + column, live, 0.0)
    elif KIND == TANH:
        h = tanh(tl.load(gates_ptr, live, 0.0))
    else:
        h = relu(tl.load(gates_ptr, live, 0.0))
    if new_ptr is not None:
        tl.store(new_ptr + row * new_stride + column, h, live)
    tl.store(output_ptr + row * output_stride + column, h, live)


@_unspecialised
def cell_backward_kernel(
    gates_ptr: tl.tensor,
    gates_stride: tl.tensor,
    old_ptr: tl.tensor,
    old_stride: tl.tensor,
    grad_new_ptr: tl.tensor,
    grad_new_stride: tl.tensor,
    grad_output_ptr: tl.tensor,
    grad_output_stride: tl.tensor,
    grad_gates_ptr: tl.tensor,
    grad_gates_stride: tl.tensor,
    grad_old_ptr: tl.tensor,
    grad_old_stride: tl.tensor,
    size: tl.tensor,
    KIND: tl.constexpr,
) -> None:
    row, column, live = own_columns(size)
    gates_ptr += row * gates_stride + column
    grad_gates_ptr += row * grad_gates_stride + column
    grad_h = tl.load(grad_output_ptr + row * grad_output_stride + column, live, 0.0)
    if grad_new_ptr is not None:
        grad_new_ptr += row * grad_new_stride + column
        grad_h += tl.load(grad_new_ptr, live, 0.0)
    if KIND == LSTM or KIND == GRU:  # noqa: SIM109 - Triton has no `in`
        gates = load_gates(gates_ptr, size, live)
        direct = size + column if KIND == LSTM else column  # c, or h
        old = tl.load(old_ptr + row * old_stride + direct, live, 0.0)
        if KIND == LSTM:
            grad_c = tl.load(grad_new_ptr + size, live, 0.0)
            grad_gates, grad_old = lstm_backward(grad_h, grad_c, gates, old)
        else:
            grad_gates, grad_old = gru_backward(grad_h, gates, old)
        store_gates(grad_gates_ptr, grad_gates, size, live)
        add_to(grad_old_ptr + row * grad_old_stride + direct, grad_old, live)
    elif KIND == TANH:
        tl.store(grad_gates_ptr, grad_h * tanh_slope(tanh(tl.load(gates_ptr, live, 0.0))), live)
    else:
        tl.store(grad_gates_ptr, tl.where(tl.load(gates_ptr, live, 0.0) <= 0, 0.0, grad_h), live)


@_unspecialised
def add_masked_kernel(
    out_ptr: tl.tensor,
    out_stride: tl.tensor,
    x_ptr: tl.tensor,
    x_stride: tl.tensor,
    mask_ptr: tl.tensor,
    mask_stride: tl.tensor,
    size: tl.tensor,
) -> None:
    row, column, live = own_columns(size)
    x = tl.load(x_ptr + row * x_stride + column, live, 0.0)
    mask = tl.load(mask_ptr + row * mask_stride + column, live, 0.0)
    add_to(out_ptr + row * out_stride + column, tl.where(mask == 0, 0.0, x * mask), live)


def _launch(kernel: Any, like: Tensor, matrices: tuple[Tensor, ...], *constants: int) -> None:
    """Run over the rows and columns of `like`. A matrix without columns is passed as None."""
    rows, size = like.shape
    arguments: list[object] = []
    for matrix in matrices:
        arguments += matrix if matrix.shape[1] else None, matrix.stride(0)
    programs = rows * -(-size // BLOCK.value)
    with torch.cuda.device_of(like):
        kernel[(programs,)](*arguments, size, *constants, enable_fp_fusion=True)


def cell(kind: int, gates: Tensor, old: Tensor, new: Tensor, output: Tensor) -> None:
    _launch(cell_kernel, output, (gates, old, new, output), kind)


def cell_backward(
    kind: int,
    gates: Tensor,
    old: Tensor,
    grad_new: Tensor,
    grad_output: Tensor,
    grad_gates: Tensor,
    grad_old: Tensor,
) -> None:
    matrices = gates, old, grad_new, grad_output, grad_gates, grad_old
    _launch(cell_backward_kernel, grad_output, matrices, kind)


def add_masked(out: Tensor, x: Tensor, mask: Tensor) -> None:
    if out.shape[1]:
        _launch(add_masked_kernel, out, (out, x, mask))
