"""The fused step of the Neural Turing Machine's memory."""

from tritonmem_kernels.cpu.memories.ntm.backward import Backward
from tritonmem_kernels.cpu.memories.ntm.forward import Forward

__all__ = ["Backward", "Forward"]
