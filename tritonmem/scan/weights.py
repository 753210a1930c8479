"""The weights' shapes, and a layer's weights with a row for each of the cell's gates and back."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tritonmem.scan.arguments import Layout
from tritonmem_kernels.contract import GRU, LSTM

# A GRU's reset gate scales only the hidden state's share of n, so n takes two blocks of gates.
# Each of a layer's parameters lacks one of them.
_GRU_LACKS = (3, 2, 3, 2)


def weight_shapes(layout: Layout, input_size: int, hidden_size: int) -> dict[str, tuple[int, ...]]:
    rows = {LSTM: 4, GRU: 3}.get(layout.cell, 1) * hidden_size
    shapes: dict[str, tuple[int, ...]] = {}
    for depth in range(layout.num_layers):
        columns = {"ih": hidden_size if depth else input_size}
        if layout.states_per_layer:
            columns["hh"] = hidden_size
        shapes |= {f"weight_{side}_l{depth}": (rows, size) for side, size in columns.items()}
        shapes |= {f"bias_{side}_l{depth}": (rows,) for side in columns}
    return shapes


def spread(cell: int, weights: Sequence[Tensor]) -> Sequence[Tensor]:
    if cell != GRU:
        return weights
    return [_insert_zero_block(*pair) for pair in zip(weights, _GRU_LACKS, strict=True)]


def unspread(cell: int, grads: Sequence[Tensor]) -> Sequence[Tensor]:
    if cell != GRU:
        return grads
    return [_drop_block(*pair) for pair in zip(grads, _GRU_LACKS, strict=True)]


def _insert_zero_block(tensor: Tensor, index: int) -> Tensor:
    blocks = list(tensor.chunk(3))
    blocks.insert(index, torch.zeros_like(blocks[0]))
    return torch.cat(blocks)


def _drop_block(tensor: Tensor, index: int) -> Tensor:
    blocks = tensor.chunk(4)
    return torch.cat(blocks[:index] + blocks[index + 1 :])
