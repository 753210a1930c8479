"""Recycles large buffers, as torch does on a GPU.

The C allocator hands them back to the system, and faulting their pages in again can take longer
than the kernel that fills them.

The pool keeps hold of ordinary torch storages, and lends one again once nothing else refers to
it. So a result can be resized or shared like any tensor, and no Python runs when it is freed: a
finalizer would swallow a Ctrl-C that fell into it.
"""

import ctypes
import functools
import itertools
import math
import mmap
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, UntypedStorage

from tritonmem_kernels.torch_internals import count_users

ALIGNMENT = 16  # floats in a cache line, to which torch aligns a storage
SMALLEST_POOLED = 2**16  # floats
MOST_KEPT = 2**26  # floats, lent or idle: 256 MiB
LONGEST_LOAN = 1000  # in later loans; results that a user keeps must not fill the pool for good

_HUGE_PAGES_FROM = 2**20  # floats


class _Kept(NamedTuple):
    storage: UntypedStorage
    size: int  # floats, when it was made


_loans = itertools.count()
_kept: dict[int, _Kept] = {}  # by last loan, oldest first. Each change is one atomic operation.


def allocator(
    shape: Sequence[int], dtype: torch.dtype, may_be_larger: bool
) -> Callable[[], Tensor]:
    """A function that gives a new tensor. If its storage `may_be_larger`, other sizes share it."""
    new, size = _empty(dtype).new_empty, math.prod(shape)
    if dtype != torch.float32 or size < SMALLEST_POOLED:
        return functools.partial(new, *shape) if shape else functools.partial(new, ())
    if may_be_larger and size <= MOST_KEPT // 2:
        size = 1 << (size - 1).bit_length()
    return lambda: new(0).set_(_lend(size), 0, shape)  # type: ignore[call-overload]


def aligned(floats: int) -> int:
    return -(-floats // ALIGNMENT) * ALIGNMENT


def dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@functools.cache
def _empty(dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device="cpu")


def allocate(size: int) -> Tensor:
    """`size` floats outside the pool, on huge pages if many, which are quicker to touch."""
    tensor = torch.empty(size, dtype=torch.float32, device="cpu")
    if sys.platform == "linux" and size >= _HUGE_PAGES_FROM:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(tensor.data_ptr() + skipped), tensor.nbytes - skipped
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor


def _lend(size: int) -> UntypedStorage:
    loan = next(_loans)
    for key, kept in reversed(_kept.copy().items()):
        is_taken = kept.size == size and _is_idle(kept) and _kept.pop(key, None) is not None
        if is_taken and _is_intact(kept):
            _kept[loan] = kept
            return kept.storage
    has_room = size <= MOST_KEPT // 2 and _make_room(size, loan)
    storage = allocate(size).untyped_storage()
    if has_room:
        _kept[loan] = _Kept(storage, size)
    return storage


def _make_room(size: int, loan: int) -> bool:
    """Let go of the oldest storages that are idle or long lent, if that makes enough room."""
    entries, spare = _kept.copy(), []
    excess = size + sum([kept.size for kept in entries.values()]) - MOST_KEPT
    for key, kept in entries.items():
        if excess <= 0:
            break
        if loan - key > LONGEST_LOAN or _is_idle(kept):
            spare.append(key)
            excess -= kept.size
    if excess > 0:
        return False
    for key in spare:
        _kept.pop(key, None)
    return True


def _is_idle(kept: _Kept) -> bool:
    """Whether no variable holds the storage itself, and no tensor uses it."""
    return _count_variables(kept) == _ONLY_THE_POOL and count_users(kept.storage) == 1


def _is_intact(kept: _Kept) -> bool:
    """A user may have resized it, shared it with another process, or fixed its size for NumPy."""
    storage = kept.storage
    return storage.nbytes() == 4 * kept.size and storage.resizable() and not storage.is_shared()


def _count_variables(kept: _Kept) -> int:
    return sys.getrefcount(kept.storage)


_ONLY_THE_POOL = _count_variables(_Kept(UntypedStorage(0, device="cpu"), 0))
