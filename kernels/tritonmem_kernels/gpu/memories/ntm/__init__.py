"""The fused step of the Neural Turing Machine's memory."""

from tritonmem_kernels.gpu.memories.ntm.backward import Backward
from tritonmem_kernels.gpu.memories.ntm.forward import Forward

__all__ = ["Backward", "Forward"]
