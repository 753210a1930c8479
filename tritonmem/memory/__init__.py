"""The memories. A new kind needs its module here, in `reference` and in each back end."""

from tritonmem.memory.base import Memory
from tritonmem.memory.lrua import LRUAMemory, LRUAState
from tritonmem.memory.ntm import NTMMemory, NTMState

__all__ = ["LRUAMemory", "LRUAState", "Memory", "NTMMemory", "NTMState"]
