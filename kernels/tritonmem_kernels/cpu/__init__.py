"""The Numba back end. `contract` says what it provides."""

from tritonmem_kernels.cpu import scan
from tritonmem_kernels.cpu.functions.location import (
    circular_shift,
    circular_shift_backward,
    sharpen,
    sharpen_backward,
)
from tritonmem_kernels.cpu.functions.similarity import (
    content_weights,
    content_weights_backward,
    cosine_similarity,
    cosine_similarity_backward,
)
from tritonmem_kernels.cpu.functions.writes import (
    erase_add,
    erase_add_backward,
    lrua_write,
    lrua_write_backward,
)
from tritonmem_kernels.cpu.runtime.prepared import is_prepared, repeat, run
from tritonmem_kernels.cpu.sequence import start

__all__ = [
    "circular_shift",
    "circular_shift_backward",
    "content_weights",
    "content_weights_backward",
    "cosine_similarity",
    "cosine_similarity_backward",
    "erase_add",
    "erase_add_backward",
    "is_prepared",
    "lrua_write",
    "lrua_write_backward",
    "repeat",
    "run",
    "scan",
    "sharpen",
    "sharpen_backward",
    "start",
]
