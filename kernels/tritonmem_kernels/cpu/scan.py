"""What a plan can do, as `contract` lists it."""

from tritonmem_kernels.cpu.moves import (
    add,
    contiguous,
    copy,
    join,
    mark_running,
    put_last,
    split,
    take_last,
)
from tritonmem_kernels.cpu.product import multiply, pack, sum_rows
from tritonmem_kernels.cpu.runs import checkpoint_size, in_place_copy
from tritonmem_kernels.cpu.runtime.recording import new_buffer, new_empty
from tritonmem_kernels.cpu.sequence import backward, forward

__all__ = [
    "add",
    "backward",
    "checkpoint_size",
    "contiguous",
    "copy",
    "forward",
    "in_place_copy",
    "join",
    "mark_running",
    "multiply",
    "new_buffer",
    "new_empty",
    "pack",
    "put_last",
    "split",
    "sum_rows",
    "take_last",
]
