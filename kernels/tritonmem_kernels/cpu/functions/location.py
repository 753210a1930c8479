"""`circular_shift` and `sharpen`: one item per head of each batch row."""

from torch import Tensor

from tritonmem_kernels.cpu.formulas import sharpen as sharpening
from tritonmem_kernels.cpu.formulas.shift import shift, shift_backward
from tritonmem_kernels.cpu.moves import contiguous
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array
from tritonmem_kernels.cpu.runtime.kernel import Kernel
from tritonmem_kernels.cpu.runtime.recording import new_empty
from tritonmem_kernels.cpu.simd.rows import copy

_SHARPEN_WORK = 40  # per weight, for a logarithm and an exponential


@Kernel
def _shift(item: int, out: Array, weights: Array, taps: Array, wrapped: Array) -> None:
    at = divmod(item, out.shape[1])
    shift(out[at], weights[at], taps[at], wrapped)


@Kernel
def _shift_backward(
    item: int,
    grad_weights: Array,
    grad_taps: Array,
    grad_out: Array,
    weights: Array,
    taps: Array,
    wrapped: Array,
) -> None:
    at = divmod(item, weights.shape[1])
    copy(grad_weights[at], grad_out[at])
    shift_backward(grad_weights[at], grad_taps[at], weights[at], taps[at], wrapped)


def circular_shift(weights: Tensor, taps: Tensor) -> tuple[Tensor]:
    (batch, heads, slots), count = weights.shape, taps.shape[2]
    out = new_empty(weights, weights.shape)
    work = 2 * count * out.numel()
    _shift(batch * heads, work, out, weights, taps, Scratch(slots + count - 1))
    return (out,)


def circular_shift_backward(grad_out: Tensor, weights: Tensor, taps: Tensor) -> tuple[Tensor, ...]:
    (batch, heads, slots), count = weights.shape, taps.shape[2]
    grads = new_empty(weights, weights.shape), new_empty(taps, taps.shape)
    work, wrapped = 4 * count * weights.numel(), Scratch(slots + count - 1)
    _shift_backward(batch * heads, work, *grads, grad_out, contiguous(weights), taps, wrapped)
    return grads


@Kernel
def _sharpen(item: int, out: Array, weights: Array, gamma: Array) -> None:
    at = divmod(item, out.shape[1])
    sharpening.sharpen(out[at], out[at], weights[at], gamma[at])


@Kernel
def _sharpen_backward(
    item: int,
    grad_weights: Array,
    grad_gamma: Array,
    grad_out: Array,
    weights: Array,
    gamma: Array,
    scratch: Array,
) -> None:
    at = divmod(item, weights.shape[1])
    grad, sharpened, logs = grad_weights[at], scratch[0], scratch[1]
    sharpening.sharpen(sharpened, logs, weights[at], gamma[at])
    copy(grad, grad_out[at])
    grad_gamma[at] = sharpening.sharpen_backward(grad, sharpened, weights[at], gamma[at], logs)


def sharpen(weights: Tensor, gamma: Tensor) -> tuple[Tensor]:
    out = new_empty(weights, weights.shape)
    _sharpen(gamma.numel(), _SHARPEN_WORK * out.numel(), out, contiguous(weights), gamma)
    return (out,)


def sharpen_backward(grad_out: Tensor, weights: Tensor, gamma: Tensor) -> tuple[Tensor, ...]:
    grads = new_empty(weights, weights.shape), new_empty(gamma, gamma.shape)
    work, scratch = 2 * _SHARPEN_WORK * weights.numel(), Scratch(2, weights.shape[2])
    _sharpen_backward(gamma.numel(), work, *grads, grad_out, contiguous(weights), gamma, scratch)
    return grads
