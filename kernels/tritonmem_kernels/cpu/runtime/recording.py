"""Recording what a plan allocates and which kernels it calls, on stand-ins for its tensors.

A stand-in is a view of a vast meta tensor, in which each tensor has a region of its own. So any
view that the plan takes still tells, by its offset, which tensor it is part of.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritonmem_kernels.cpu.runtime import pool

_REGION = 2**42  # elements. The first region is no tensor's: a stray copy would land there.
_REGIONS = 2**16


class Stage(NamedTuple):
    function: int  # the address of a kernel's entry
    items: int
    parts: int  # threads
    arguments: tuple


class Recording:
    """`tensors` has the stand-ins for the given tensors, then those that the plan allocated."""

    def __init__(self, plan: Callable, given: Sequence[Any], settings: Sequence[Any]) -> None:
        self.tensors: list[Tensor] = []
        self.may_be_larger: set[int] = set()  # those from `new_buffer`
        self.stages: list[Stage] = []
        stand_ins = [x if x is None else self.stand_in(x.shape, x.stride(), x.dtype) for x in given]
        self.given = len(self.tensors)
        _local.recording = self
        try:
            results = plan(stand_ins, *settings)
        finally:
            _local.recording = None
        places = {id(x): place for place, x in enumerate(self.tensors)}
        self.results = [x if x is None else places[id(x)] for x in results]

    def stand_in(self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
        offset = (len(self.tensors) + 1) * _REGION
        self.tensors.append(_vast(dtype).as_strided(shape, strides, offset))
        return self.tensors[-1]


class _Local(threading.local):
    recording: Any = None


_local = _Local()


def add(stage: Stage) -> None:
    _local.recording.stages.append(stage)


def find(view: Tensor) -> tuple[int, int]:
    """The index in `tensors` of the one that `view` is part of, and how many bytes into it."""
    region, offset = divmod(int(view.storage_offset()), _REGION)
    if region == 0:
        raise RuntimeError("a plan made a tensor without `new_empty` or `new_buffer`")
    return region - 1, offset * view.element_size()


def new_empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """Outside a plan, `like` may be a fake tensor."""
    if _local.recording is None:
        return like.new_empty(shape, dtype=dtype)
    return _local.recording.stand_in(shape, pool.dense_strides(shape), dtype)


def new_buffer(like: Tensor, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """The same on a storage that may be larger, so that sequences of other lengths can reuse it.

    Not for what users get: `torch.save` writes a whole storage, with whatever the rest last held.
    """
    if _local.recording is not None:
        _local.recording.may_be_larger.add(len(_local.recording.tensors))
    return new_empty(like, shape, dtype)


@functools.cache
def _vast(dtype: torch.dtype) -> Tensor:
    return torch.empty(_REGION * _REGIONS, dtype=dtype, device="meta")
