"""The time loop over Triton kernels, with PyTorch's matrix products."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tritonmem_kernels import loop
from tritonmem_kernels.contract import Product
from tritonmem_kernels.gpu.formulas.cell import add_masked, cell, cell_backward

ALL_ROWS = slice(None)


def new_empty(like: Tensor, shape: Sequence[int]) -> Tensor:
    return like.new_empty(shape)


def pack(weights: Sequence[Sequence[Tensor]], backward: bool) -> list[Tensor]:
    joined = [torch.cat([*x], 1) if len(x) > 1 else x[0].contiguous() for x in weights]
    return joined if backward else [weight.T for weight in joined]


def multiply(products: Sequence[Product]) -> None:
    for out, x, weight, bias in products:
        if bias is None:
            torch.mm(x, weight, out=out)
        else:
            torch.addmm(bias, x, weight, out=out)


def add_product(out: Tensor, x: Tensor, weight: Tensor) -> None:
    if weight.numel():
        out.addmm_(x, weight)


def _step(memory: Any, t: int, rows: slice) -> None:
    if memory is not None:
        memory.step(t)


def _replay(memory: Any, start: int, stop: int, rows: slice) -> None:
    if memory is not None:
        memory.replay(start, stop)


def forward(controller: loop.Controller | None, memory: Any) -> None:
    if controller is None:
        memory.step(0)
    else:
        loop.forward(add_product, add_masked, cell, _step, controller, memory, ALL_ROWS)


def backward(
    controller: loop.Controller | None, gradients: loop.Gradients | None, memory: Any
) -> None:
    if controller is None or gradients is None:
        memory.step(0)  # a single step starts from the given state, and needs no replay
    else:
        kernels = add_product, add_masked, cell_backward, _step, _replay
        loop.backward(*kernels, controller, gradients, memory, ALL_ROWS)
