"""Recycles large buffers, as torch does on a GPU.

The C allocator hands them back to the system, and faulting their pages in again can take longer
than the kernel that fills them. They come from NumPy, which asks for huge pages where torch does
not, so that one too large to keep is still quick to touch.
"""

import math
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

ALIGNMENT = 16  # floats in a cache line
SMALLEST_POOLED = 2**16  # floats
MOST_KEPT = 2**26  # floats in idle buffers: 256 MiB

_REAL = (Tensor, torch.nn.Parameter)  # a fake tensor's shape may be symbolic
_idle: dict[int, np.ndarray] = {}  # by id, oldest first. Each change is one atomic operation.


def new_empty(like: Tensor, shape: Sequence[int]) -> Tensor:
    """`like.new_empty(shape)`, for a float32 `like`."""
    if type(like) not in _REAL or (size := math.prod(shape)) < SMALLEST_POOLED:
        return like.new_empty(shape)
    is_kept = size <= MOST_KEPT // 2
    buffer = _take(1 << (size - 1).bit_length() if is_kept else size)
    start = -buffer.ctypes.data // buffer.itemsize % ALIGNMENT
    lent = buffer[start : start + size].reshape(shape)
    if is_kept:  # the storage holds `lent` for as long as any tensor uses it
        weakref.finalize(lent, _give_back, buffer).atexit = False
    return torch.from_numpy(lent)


def _take(size: int) -> np.ndarray:
    for key, buffer in reversed(_idle.copy().items()):
        if len(buffer) == size + ALIGNMENT and _idle.pop(key, None) is not None:
            return buffer
    return np.empty(size + ALIGNMENT, np.float32)


def _give_back(buffer: np.ndarray) -> None:
    _idle[id(buffer)] = buffer
    idle = _idle.copy()
    excess = sum(map(len, idle.values())) - MOST_KEPT
    for key, oldest in idle.items():
        if excess <= 0:
            break
        _idle.pop(key, None)
        excess -= len(oldest)
