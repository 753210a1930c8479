"""A layer's weights, joined so that a step needs one product, and their gradients split again."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tritonmem_kernels.contract import GRU


class JoinedWeights(NamedTuple):
    input: Tensor  # [gates, input_size] in the first layer, else without columns
    carried: Tensor  # [gates, below + h]
    bias: Tensor  # [gates]


def join(cell: int, weights: Sequence[Tensor], input_size: int) -> JoinedWeights:
    if len(weights) == 2:
        weight, bias = weights
        return JoinedWeights(weight[:, :input_size], weight[:, input_size:], bias)
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    if cell == GRU:
        # The reset gate scales only the hidden state's share of n, so n takes two blocks.
        weight_ih, bias_ih = _insert_zero_block(weight_ih, 3), _insert_zero_block(bias_ih, 3)
        weight_hh, bias_hh = _insert_zero_block(weight_hh, 2), _insert_zero_block(bias_hh, 2)
    carried = torch.cat([weight_ih[:, input_size:], weight_hh], 1)
    return JoinedWeights(weight_ih[:, :input_size], carried, bias_ih + bias_hh)


def split_gradients(
    cell: int, weight_ih: Tensor, weight_hh: Tensor | None, bias: Tensor
) -> list[Tensor]:
    """From gradients with a row per joined gate to those of the layer's parameters."""
    if weight_hh is None:
        return [weight_ih, bias]
    if cell != GRU:
        return [weight_ih, weight_hh, bias, bias.clone()]
    pairs = (weight_ih, 3), (weight_hh, 2), (bias, 3), (bias, 2)
    return [_drop_block(grad, block) for grad, block in pairs]


def _insert_zero_block(tensor: Tensor, index: int) -> Tensor:
    blocks = list(tensor.chunk(3))
    blocks.insert(index, torch.zeros_like(blocks[0]))
    return torch.cat(blocks)


def _drop_block(tensor: Tensor, index: int) -> Tensor:
    blocks = tensor.chunk(4)
    return torch.cat(blocks[:index] + blocks[index + 1 :])
