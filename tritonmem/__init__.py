"""Recurrent networks with an external memory, on fused Triton and Numba kernels."""

from tritonmem import functional
from tritonmem.bidirectional import Bidirectional
from tritonmem.controller import ControllerName, Nonlinearity
from tritonmem.memory.base import Memory
from tritonmem.memory.lrua import LRUAMemory, LRUAState
from tritonmem.memory.ntm import NTMMemory, NTMState
from tritonmem.ops.backends import Backend
from tritonmem.rnn import MemoryAugmentedRNN, MemoryName
from tritonmem.state import RNNState, Trace

__all__ = [
    "Backend",
    "Bidirectional",
    "ControllerName",
    "LRUAMemory",
    "LRUAState",
    "Memory",
    "MemoryAugmentedRNN",
    "MemoryName",
    "NTMMemory",
    "NTMState",
    "Nonlinearity",
    "RNNState",
    "Trace",
    "functional",
]
