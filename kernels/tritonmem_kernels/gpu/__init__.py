"""The Triton back end. `contract` says what it provides."""

from tritonmem_kernels.gpu import scan
from tritonmem_kernels.gpu.functions.erase_add import erase_add, erase_add_backward
from tritonmem_kernels.gpu.functions.location import (
    circular_shift,
    circular_shift_backward,
    sharpen,
    sharpen_backward,
)
from tritonmem_kernels.gpu.functions.lrua_write import lrua_write, lrua_write_backward
from tritonmem_kernels.gpu.functions.similarity import (
    content_weights,
    content_weights_backward,
    cosine_similarity,
    cosine_similarity_backward,
)

__all__ = [
    "circular_shift",
    "circular_shift_backward",
    "content_weights",
    "content_weights_backward",
    "cosine_similarity",
    "cosine_similarity_backward",
    "erase_add",
    "erase_add_backward",
    "lrua_write",
    "lrua_write_backward",
    "scan",
    "sharpen",
    "sharpen_backward",
]
