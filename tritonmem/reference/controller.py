"""The built-in controllers, with torch's equations. Spelt out, as its cells have no vmap rule."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear

from tritonmem_kernels.contract import GRU, LSTM, RELU

LayerState = tuple[Tensor, ...]  # (h, c), (h,) or ()


def layer_step(
    cell: int, weights: Sequence[Tensor], input: Tensor, state: LayerState
) -> tuple[Tensor, LayerState]:
    activation = torch.relu if cell == RELU else torch.tanh
    if not state:
        return activation(linear(input, *weights)), ()

    weight_ih, weight_hh, bias_ih, bias_hh = weights
    from_input = linear(input, weight_ih, bias_ih)
    from_hidden = linear(state[0], weight_hh, bias_hh)
    if cell == LSTM:
        i, f, g, o = (from_input + from_hidden).chunk(4, -1)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        return h, (h, c)
    if cell == GRU:
        r, z, _ = (from_input + from_hidden).sigmoid().chunk(3, -1)
        n = (from_input.chunk(3, -1)[2] + r * from_hidden.chunk(3, -1)[2]).tanh()
        h = (1 - z) * n + z * state[0]
    else:
        h = activation(from_input + from_hidden)
    return h, (h,)


def step(
    cell: int,
    layers: Sequence[Sequence[Tensor]],
    input: Tensor,
    state: Sequence[LayerState],
    dropout: Tensor | None,
) -> tuple[Tensor, tuple[LayerState, ...]]:
    """`dropout [layers − 1, B, C]` scales what each layer hands up."""
    new_state = []
    for depth, weights in enumerate(layers):
        if depth and dropout is not None:
            input = input * dropout[depth - 1]
        input, layer_state = layer_step(cell, weights, input, state[depth])
        new_state.append(layer_state)
    return input, tuple(new_state)
