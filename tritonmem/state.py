"""State objects: immutable pytrees of batch-first tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

StateType = TypeVar("StateType", bound=type)


class State:
    def detach(self) -> Self:
        """The same values, cut off from the graph: for truncated backpropagation."""
        return pytree.tree_map_only(Tensor, Tensor.detach, self)

    def to(self, device: torch.device | str | int) -> Self:
        """The same values on `device`."""
        return pytree.tree_map_only(Tensor, lambda x: x.to(device=device), self)

    def select(self, rows: Tensor | Sequence[int]) -> Self:
        """The given batch rows, which may repeat, as in beam search."""
        index = rows if isinstance(rows, Tensor) else list(rows)
        if isinstance(index, Tensor) and index.dim() != 1:
            raise ValueError(f"rows: expected shape [rows], got {list(index.shape)}")
        return pytree.tree_map_only(Tensor, lambda x: x[index], self)


def public_state(cls: StateType) -> StateType:
    """Register a pytree that is saved as `tritonmem.NAME` and passes a default `torch.load`."""
    cls.__module__ = "tritonmem"
    pytree.register_dataclass(cls, serialized_type_name=f"tritonmem.{cls.__name__}")
    torch.serialization.add_safe_globals([cls])
    return cls


@public_state
@dataclass(frozen=True, eq=False)
class RNNState(State):
    """All that a `MemoryAugmentedRNN` carries from one step to the next.

    Attributes:
        controller: for a built-in controller, one tuple per layer of `[B,hidden_size]` tensors:
            `(h, c)`, `(h,)` or `()`. For your own, whatever it returns.
        reads: `[B,R,W]`, the last step's reads; `[B,0,0]` without a memory.
        memory: the memory's state, or None.
    """

    controller: Any
    reads: Tensor
    memory: Any


class Trace(NamedTuple):
    """A run with each step's weights, `[T,B,heads,N]`; `[T,B,0,0]` without a memory."""

    output: Any
    state: RNNState
    read_weights: Tensor
    write_weights: Tensor


Trace.__module__ = "tritonmem"
torch.serialization.add_safe_globals([Trace])
