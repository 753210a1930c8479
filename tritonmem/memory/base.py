"""The protocol that every memory follows, a user's own included."""

from typing import TYPE_CHECKING, Any, Generic

import torch
from torch import Tensor, nn
from typing_extensions import TypeVar

from tritonmem.checks import check_count

MemoryState = TypeVar("MemoryState", default=Any)


class Memory(nn.Module, Generic[MemoryState]):
    """The base of every memory. A subclass defines `initial_state` and `forward`.

    It may have parameters. Its state is any pytree of batch-first tensors, of any dtype.
    `MemoryAugmentedRNN` applies lengths and resets to it.

    Args:
        interface_size: how many numbers a step takes.
        read_shape: `(R, W)`, the vectors that a step reads and the numbers in each.

    Attributes:
        read_size: `R·W`.
    """

    def __init__(self, interface_size: int, read_shape: tuple[int, int]) -> None:
        super().__init__()
        if not isinstance(read_shape, tuple | list) or len(read_shape) != 2:
            raise TypeError(f"read_shape: expected (heads, width), got {read_shape!r}")
        heads, width = (check_count("read_shape", size) for size in read_shape)
        self.interface_size = check_count("interface_size", interface_size)
        self.read_shape, self.read_size = (heads, width), heads * width

    def initial_state(
        self,
        batch_size: int,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> MemoryState:
        """The state before any step, and after a reset."""
        raise NotImplementedError(
            f"{type(self).__name__}: expected a method initial_state(batch_size, device=None, "
            f"dtype=None) that returns a pytree of batch-first tensors"
        )

    def forward(self, interface: Tensor, state: MemoryState) -> tuple[Tensor, MemoryState]:
        """Take one step: `interface [B,interface_size]` → reads `[B,R,W]` and the new state."""
        raise NotImplementedError(
            f"{type(self).__name__}: expected a method forward(interface, state) that returns "
            f"(reads, new state)"
        )

    def initial_bias(self) -> Tensor:
        """`[interface_size]`: the bias to start the layer that produces the interface with."""
        return torch.zeros(self.interface_size)

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> tuple[Tensor, MemoryState]: ...
