"""The layer that turns the controller's output into a memory's commands."""

from typing import Any

from torch import Tensor, nn

from tritonmem.checks import check_tensor
from tritonmem.memory.base import Memory
from tritonmem.parameters import assign


class InterfaceLinear(nn.Linear):
    """It knows its initial bias, as FSDP and others initialise a model module by module."""

    def __init__(self, hidden_size: int, memory: Memory, **factory: Any) -> None:
        self.initial_bias = memory.initial_bias
        super().__init__(hidden_size, memory.interface_size, **factory)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        assign_bias(self, self.initial_bias())


def assign_bias(layer: Any, initial_bias: Tensor) -> None:
    check_tensor("memory.initial_bias()", initial_bias, layer.bias.shape)
    assign(layer.bias, initial_bias)
