"""A recorded plan, ready to repeat: it allocates its results, and runs in one launch."""

import operator
import struct
import threading
from array import array
from collections.abc import Callable

import torch
from torch import Tensor

from tritonmem_kernels.cpu.runtime import pool, threads
from tritonmem_kernels.cpu.runtime.arguments import flatten
from tritonmem_kernels.cpu.runtime.recording import Recording, find

# Touching fresh pages costs more than a pass over a memory, so scratch up to this size is kept.
KEPT_SCRATCH_FLOATS = 2**25
_LARGEST_IN_SCRATCH = 2**20  # floats, of a tensor that a plan allocates

# In the table of addresses, after the threads' scratch: the scratch that they share, the address
# 0, and then each tensor's.
_SHARED_SCRATCH, _CONSTANTS, _FIRST_TENSOR = 1, 2, 3

_address = Tensor.data_ptr


class Program:
    """It holds no tensor but the kernels' constants, so nothing in it can go stale.

    What the plan allocated for its own use goes in the calling thread's scratch if it is small,
    unless it must be `lasting` from one launch to the next.
    """

    def __init__(self, recording: Recording, lasting: bool) -> None:
        self.allocators: list[Callable[[], Tensor]] = []
        self.constants: list[Tensor] = []
        places, shared = [], 0
        for index, x in enumerate(recording.tensors):
            floats = pool.aligned(-(-x.nbytes // 4))
            if index < recording.given:
                places.append((_FIRST_TENSOR + index, 0))
            elif lasting or index in recording.results or floats > _LARGEST_IN_SCRATCH:
                places.append((_FIRST_TENSOR + recording.given + len(self.allocators), 0))
                may_be_larger = index in recording.may_be_larger
                self.allocators.append(pool.allocator(x.shape, x.dtype, may_be_larger))
            else:
                places.append((_SHARED_SCRATCH, 4 * shared))
                shared += floats
        self.results = [
            -1 if i is None else places[i][0] - _FIRST_TENSOR for i in recording.results
        ]

        def locate(view: Tensor) -> tuple[int, int]:
            if not view.is_meta:
                self.constants.append(view)
                return _CONSTANTS, view.data_ptr()
            index, offset = find(view)
            return places[index][0], places[index][1] + offset

        words, threads_floats = [len(recording.stages)], 0
        for function, items, parts, arguments in recording.stages:
            body: list[int] = []
            floats = flatten(arguments, body, locate)
            words += threads.HEADER + len(body), function, items, parts, 4 * floats, *body
            threads_floats = max(threads_floats, parts * floats)
        self.words = array("q", words)
        self.address = self.words.buffer_info()[0]
        self.shared_bytes, self.scratch_floats = 4 * shared, shared + threads_floats
        self.parts = max([stage.parts for stage in recording.stages], default=1)
        count = _FIRST_TENSOR + recording.given + len(self.allocators)
        self.pack = struct.Struct(f"{count}q").pack

    def allocate(self, tensors: list[Tensor]) -> list[Tensor | None]:
        """Add what the plan allocates to the given `tensors`, and return its results."""
        tensors += map(operator.call, self.allocators)
        return [*map([*tensors, None].__getitem__, self.results)]

    def launch(self, tensors: list[Tensor]) -> None:
        scratch, floats, address = _local.scratch
        if floats < self.scratch_floats:
            scratch = pool.allocate(self.scratch_floats)
            address = scratch.data_ptr()
            if self.scratch_floats <= KEPT_SCRATCH_FLOATS:
                _local.scratch = scratch, self.scratch_floats, address
        table = self.pack(address + self.shared_bytes, address, 0, *map(_address, tensors))
        threads.run_stages(self.address, table, self.parts)


class _Local(threading.local):
    scratch = torch.empty(0, device="cpu"), 0, 0  # with its size and its address


_local = _Local()
