"""The time loop over Triton kernels, with PyTorch's matrix products."""

from typing import Any

from torch import Tensor

from tritonmem_kernels import loop
from tritonmem_kernels.gpu.cell import add_masked, cell, cell_backward

ALL_ROWS = slice(None)


def pack(weight: Tensor) -> Tensor:
    """BLAS takes a matrix or its transpose. Any other view would be copied at every step."""
    return weight if weight.T.is_contiguous() else weight.contiguous()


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
