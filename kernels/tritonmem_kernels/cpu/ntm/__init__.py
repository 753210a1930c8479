"""The fused step of the Neural Turing Machine's memory."""

from tritonmem_kernels.cpu.ntm.backward import Backward
from tritonmem_kernels.cpu.ntm.forward import Forward, allocate_record

__all__ = ["Backward", "Forward", "allocate_record"]
