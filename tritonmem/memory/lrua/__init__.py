"""`LRUAMemory` and its state."""

from dataclasses import dataclass

from torch import Tensor

from tritonmem.checks import (
    MAX_HEADS,
    MAX_SLOTS,
    MAX_WIDTH,
    check_count,
    check_flag,
    check_fraction,
)
from tritonmem.memory.fused import FusedMemory, setting
from tritonmem.memory.lrua.description import describe
from tritonmem.memory.lrua.reference import step
from tritonmem.ops.backends import Backend
from tritonmem.ops.kind import Kind
from tritonmem.state import State, public_state
from tritonmem_kernels.contract import LRUASettings


@public_state
@dataclass(frozen=True, eq=False)
class LRUAState(State):
    """`contents [B,N,W]`, `read_weights` and `write_weights [B,heads,N]`, `usage [B,N]`."""

    contents: Tensor
    read_weights: Tensor
    write_weights: Tensor
    usage: Tensor


class LRUAMemory(FusedMemory[LRUAState]):
    """The one-shot MANN's memory: least recently used access.

    In a step each head writes to a little-used slot or to where it last read, and then reads the
    new memory by content. `key_strength=False, separate_values=False` is the paper's model.

    Args:
        slots: N, the number of slots.
        width: W, the numbers in a slot.
        heads: R, the vectors written and read per step; at most `slots`.
        decay: how much of a slot's usage is left after a step.
        key_strength: whether the interface sets how sharply a key is matched; else it is 1.
        separate_values: whether what is written is apart from the key; else the key is written.
        backend: "auto", "triton", "numba" or "reference".
    """

    kind = Kind("lrua", LRUASettings, describe, step)
    state_type = LRUAState

    heads: int = setting("heads")
    decay: float = setting("decay")
    key_strength: bool = setting("key_strength")
    separate_values: bool = setting("separate_values")

    def __init__(
        self,
        slots: int = 128,
        width: int = 40,
        *,
        heads: int = 4,
        decay: float = 0.99,
        key_strength: bool = True,
        separate_values: bool = True,
        backend: Backend = "auto",
    ) -> None:
        settings = LRUASettings(
            check_count("slots", slots, most=MAX_SLOTS),
            check_count("width", width, most=MAX_WIDTH),
            check_count("heads", heads, most=MAX_HEADS),
            check_fraction("decay", decay),
            check_flag("key_strength", key_strength),
            check_flag("separate_values", separate_values),
        )
        if heads > slots:
            raise ValueError(f"heads: expected no more than the {slots} slots, got {heads}")
        super().__init__(settings, backend)
