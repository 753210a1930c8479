"""The layer that turns the controller's output into a memory's commands."""

from typing import Any

from torch import nn

from tritonmem.memory.base import Memory
from tritonmem.parameters import assign


class InterfaceLinear(nn.Linear):
    """It knows its initial bias, as FSDP and others initialise a model module by module."""

    def __init__(self, hidden_size: int, memory: Memory, **factory: Any) -> None:
        self.initial_bias = memory.initial_bias
        super().__init__(hidden_size, memory.interface_size, **factory)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        assign(self.bias, self.initial_bias())
