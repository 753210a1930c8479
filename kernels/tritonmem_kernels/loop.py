"""The controller's buffers, which each back end's time loop runs over.

A step takes each layer in turn: `seen` is `carried` times its mask, if it has one; the gates gain
`seen`'s product with the weight; the cell fills the output and the state in the next `carried`.
Then the interface gains the top output's product, and the memory steps. Backward, all is reversed.
"""

from typing import Any, NamedTuple

from torch import Tensor


class Layer(NamedTuple):
    """One controller layer's buffers, or their gradients.

    A row of `carried` is what the layer starts a step with: `[below | h | c]`, where `below` is
    the previous reads for the first layer and the output of the layer below for the others.
    """

    carried: Tensor  # [T+1,B,below+state]
    seen: Tensor  # [T,B,below+state]: `carried` after dropout and resets; itself if no `mask`
    gates: Tensor  # [T,B,gates]: starts as the bias and, in the first layer, the input's share
    output: Tensor  # [T,B,C]: a view of the next layer's `carried`, or at the top of `[h | reads]`
    weight: Any  # packed, from `[below | h]` to the gates; among gradients, the way back


class Controller(NamedTuple):
    cell: int
    hidden_size: int
    read_size: int
    hidden_columns: int  # C, or 0 in a feedforward controller
    layers: list[Layer]
    masks: list[Tensor]  # per layer, shaped like `seen`, or without steps if none is needed
    interface: Tensor  # [T,B,interface_size]: starts as the bias
    interface_weight: Any


class Gradients(NamedTuple):
    layers: list[Layer]
    interface: Tensor
    interface_weight: Any
