"""The copies and sums around the time loop, as kernels, so that they join its launch."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from tritonmem_kernels.contract import HOLD, RUN
from tritonmem_kernels.cpu.runtime.jit import Array
from tritonmem_kernels.cpu.runtime.kernel import Kernel
from tritonmem_kernels.cpu.runtime.recording import new_empty
from tritonmem_kernels.cpu.simd import rows

_WORK_PER_NUMBER = 8  # as these wait for memory


@Kernel
def _move(i: int, out: Array, x: Array, adds: bool) -> None:
    if adds:
        rows.add_rows(out[i], x[i])
    else:
        rows.copy_rows(out[i], x[i])


def copy(out: Tensor, x: Tensor | float, adds: bool = False) -> None:
    """`out` has up to three axes, and unit stride on the last."""
    if out.numel():
        out = out[(None,) * (3 - out.dim())]
        source = x if isinstance(x, Tensor) else _constant(x)
        _move(len(out), _WORK_PER_NUMBER * out.numel(), out, source.expand(out.shape), adds)


def add(out: Tensor, x: Tensor | float) -> None:
    copy(out, x, adds=True)


def contiguous(x: Tensor) -> Tensor:
    if x.is_contiguous():
        return x
    copy(out := new_empty(x, x.shape), x)
    return out


def join(out: Tensor, parts: Sequence[Tensor]) -> None:
    for target, part in zip(_pieces(out, parts), parts, strict=True):
        copy(target, part)


def split(parts: Sequence[Tensor], x: Tensor) -> None:
    for part, source in zip(parts, _pieces(x, parts), strict=True):
        copy(part, source)


def _pieces(whole: Tensor, parts: Sequence[Tensor]) -> Sequence[Tensor]:
    return whole.split_with_sizes([part.shape[-1] for part in parts], -1)


@Kernel
def _mark_running(t: int, out: Array, modes: Array) -> None:
    for b in range(out.shape[1]):
        rows.fill(out[t, b], 1.0 if modes[t, b] == RUN else 0.0)


def mark_running(out: Tensor, modes: Tensor) -> None:
    _mark_running(len(out), _WORK_PER_NUMBER * out.numel(), out, modes)


@Kernel
def _move_last(b: int, last: Array, sequence: Array, modes: Array, takes: bool) -> None:
    length = 0
    for t in range(len(modes)):
        length += modes[t, b] != HOLD
    if takes:
        rows.copy(last[b], sequence[length, b])
    else:
        rows.copy(sequence[length, b], last[b])


def take_last(sequence: Tensor, modes: Tensor) -> Tensor:
    last = new_empty(sequence, sequence.shape[1:])
    _move_last(len(last), 0, last, sequence, modes, True)
    return last


def put_last(sequence: Tensor, last: Tensor, modes: Tensor) -> None:
    _move_last(len(last), 0, last, sequence, modes, False)


@functools.cache
def _constant(value: float) -> Tensor:
    return torch.full((), value, dtype=torch.float32, device="cpu")
