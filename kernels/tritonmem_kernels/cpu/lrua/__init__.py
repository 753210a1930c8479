"""The fused step of the least-recently-used-access memory."""

from tritonmem_kernels.cpu.lrua.backward import Backward
from tritonmem_kernels.cpu.lrua.forward import Forward, allocate_record

__all__ = ["Backward", "Forward", "allocate_record"]
