"""The Triton back end. `contract` describes what it provides, and `tiling` how it is launched."""

from tritonmem_kernels.gpu import scan
from tritonmem_kernels.gpu.content import content_weights, content_weights_backward
from tritonmem_kernels.gpu.cosine import cosine_similarity, cosine_similarity_backward
from tritonmem_kernels.gpu.erase_add import erase_add, erase_add_backward
from tritonmem_kernels.gpu.lrua_write import lrua_write, lrua_write_backward
from tritonmem_kernels.gpu.sharpen import sharpen, sharpen_backward
from tritonmem_kernels.gpu.shift import circular_shift, circular_shift_backward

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
