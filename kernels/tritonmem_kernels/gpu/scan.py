"""What a plan works with. All but the time loop is a plain call of torch's."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tritonmem_kernels.contract import HOLD, RUN, Product, Weight
from tritonmem_kernels.gpu.time_loop import backward as backward
from tritonmem_kernels.gpu.time_loop import forward as forward


def pack(weights: Sequence[Weight], backward: bool, rows: int) -> list[Tensor]:
    """Dense, with a row for each number of the product's input."""
    return [_dense(weight, transpose=not backward) for weight in weights]


def _dense(weight: Weight, transpose: bool) -> Tensor:
    outputs, inputs, blocks = weight
    matrices = [block.matrix for block in blocks]
    if all(len(x) == outputs for x in matrices) and sum(x.shape[1] for x in matrices) == inputs:
        if transpose:
            return torch.cat([x.T for x in matrices])
        return torch.cat(matrices, 1) if len(matrices) > 1 else matrices[0].contiguous()
    dense = matrices[0].new_zeros((inputs, outputs) if transpose else (outputs, inputs))
    target = dense.T if transpose else dense
    for matrix, row, column in blocks:
        target[row : row + matrix.shape[0], column : column + matrix.shape[1]] = matrix
    return dense


def multiply(products: Sequence[Product]) -> None:
    for out, x, weight, bias in products:
        if bias is None:
            torch.mm(x, weight, out=out)
        else:
            torch.addmm(bias, x, weight, out=out)


def sum_rows(out: Tensor, x: Tensor) -> None:
    torch.sum(x, 0, out=out)


def copy(out: Tensor, x: Tensor | float) -> None:
    if isinstance(x, Tensor):
        out.copy_(x)
    else:
        out.fill_(x)


def join(out: Tensor, parts: Sequence[Tensor]) -> None:
    torch.cat([*parts], -1, out=out)


def split(parts: Sequence[Tensor], x: Tensor) -> None:
    torch.split_with_sizes_copy(x, [part.shape[-1] for part in parts], -1, out=[*parts])


def mark_running(out: Tensor, modes: Tensor) -> None:
    out.copy_((modes == RUN)[..., None])


def take_last(sequence: Tensor, modes: Tensor) -> Tensor:
    return sequence.gather(0, _last(sequence, modes))[0]


def put_last(sequence: Tensor, rows: Tensor, modes: Tensor) -> None:
    sequence.scatter_(0, _last(sequence, modes), rows[None])


def _last(sequence: Tensor, modes: Tensor) -> Tensor:
    return (modes != HOLD).sum(0)[:, None].expand_as(sequence[:1])


def new_empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    return like.new_empty(shape, dtype=dtype)


def in_place_copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


add, contiguous, checkpoint_size, new_buffer = Tensor.add_, Tensor.contiguous, math.prod, new_empty
