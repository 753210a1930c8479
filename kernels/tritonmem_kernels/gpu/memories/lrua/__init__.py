"""The fused step of the least-recently-used-access memory."""

from tritonmem_kernels.gpu.memories.lrua.backward import Backward
from tritonmem_kernels.gpu.memories.lrua.forward import Forward

__all__ = ["Backward", "Forward"]
