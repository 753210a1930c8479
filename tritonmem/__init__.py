"""Recurrent networks with an external memory, on fused Triton and Numba kernels."""

from tritonmem import functional
from tritonmem.memory.lrua import LRUAMemory, LRUAState
from tritonmem.memory.ntm import NTMMemory, NTMState
from tritonmem.rnn import MemoryAugmentedRNN
from tritonmem.state import RNNState, Trace

__all__ = [
    "LRUAMemory",
    "LRUAState",
    "MemoryAugmentedRNN",
    "NTMMemory",
    "NTMState",
    "RNNState",
    "Trace",
    "functional",
]
