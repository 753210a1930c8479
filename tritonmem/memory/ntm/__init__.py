"""`NTMMemory` and its state."""

from dataclasses import dataclass

from torch import Tensor

from tritonmem.checks import MAX_HEADS, MAX_SHIFT_RANGE, MAX_SLOTS, MAX_WIDTH, check_count
from tritonmem.memory.fused import FusedMemory, setting
from tritonmem.memory.ntm.description import describe
from tritonmem.memory.ntm.reference import step
from tritonmem.ops.backends import Backend
from tritonmem.ops.kind import Kind
from tritonmem.state import State, public_state
from tritonmem_kernels.contract import NTMSettings


@public_state
@dataclass(frozen=True, eq=False)
class NTMState(State):
    """`contents [B,N,W]`, `read_weights [B,read_heads,N]`, `write_weights [B,write_heads,N]`."""

    contents: Tensor
    read_weights: Tensor
    write_weights: Tensor


class NTMMemory(FusedMemory[NTMState]):
    """The Neural Turing Machine's memory, addressed by content and by location.

    In a step every head addresses the old memory, the read heads read it, and then the write
    heads erase and add.

    Args:
        slots: N, the number of slots.
        width: W, the numbers in a slot.
        read_heads: R, the vectors read per step.
        write_heads: the vectors written per step.
        shift_range: how far a head can move in a step, in slots.
        backend: "auto", "triton", "numba" or "reference".
    """

    kind = Kind("ntm", NTMSettings, describe, step)
    state_type = NTMState

    read_heads: int = setting("read_heads")
    write_heads: int = setting("write_heads")
    shift_range: int = setting("shift_range")

    def __init__(
        self,
        slots: int = 128,
        width: int = 20,
        *,
        read_heads: int = 1,
        write_heads: int = 1,
        shift_range: int = 1,
        backend: Backend = "auto",
    ) -> None:
        settings = NTMSettings(
            check_count("slots", slots, most=MAX_SLOTS),
            check_count("width", width, most=MAX_WIDTH),
            check_count("read_heads", read_heads, most=MAX_HEADS),
            check_count("write_heads", write_heads, most=MAX_HEADS),
            check_count("shift_range", shift_range, least=0, most=MAX_SHIFT_RANGE),
        )
        super().__init__(settings, backend)
