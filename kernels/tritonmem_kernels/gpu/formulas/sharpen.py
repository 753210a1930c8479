"""Sharpening: the softmax over slots of gamma · log(max(weights, 0) + floor)."""

import triton
import triton.language as tl

from tritonmem_kernels import contract
from tritonmem_kernels.gpu.formulas.activations import relu

FLOOR = tl.constexpr(contract.SHARPEN_FLOOR)


@triton.jit
def floored_log(weights: tl.tensor) -> tl.tensor:
    return tl.log(relu(weights) + FLOOR)


@triton.jit
def floored_log_backward(grad: tl.tensor, weights: tl.tensor) -> tl.tensor:
    return tl.where(weights < 0, 0.0, grad / (weights + FLOOR))
