"""The controller's weights: their shapes, and which of the cell's gates their rows feed."""

from tritonmem.scan.arguments import Layout
from tritonmem_kernels.contract import GRU, LSTM


def rows_per_unit(cell: int) -> int:
    return {LSTM: 4, GRU: 3}.get(cell, 1)


def weight_shapes(layout: Layout, input_size: int, hidden_size: int) -> dict[str, tuple[int, ...]]:
    rows = rows_per_unit(layout.cell) * hidden_size
    shapes: dict[str, tuple[int, ...]] = {}
    for depth in range(layout.num_layers):
        columns = {"ih": hidden_size if depth else input_size}
        if layout.states_per_layer:
            columns["hh"] = hidden_size
        shapes |= {f"weight_{side}_l{depth}": (rows, size) for side, size in columns.items()}
        shapes |= {f"bias_{side}_l{depth}": (rows,) for side in columns}
    return shapes


def linear_shapes(outputs: int, inputs: int) -> list[tuple[int, ...]]:
    return [(outputs, inputs), (outputs,)]


def recurrent_rows(cell: int, hidden_size: int) -> list[tuple[slice, slice]]:
    """Stretches of rows of `weight_hh` and `bias_hh`, each with the gates that it feeds.

    A GRU's reset gate scales only the hidden state's share of n, so that share has its own gates.
    """
    if cell != GRU:
        return [(slice(0, None), slice(0, None))]
    shared = slice(0, 2 * hidden_size)
    return [(shared, shared), (slice(shared.stop, None), slice(3 * hidden_size, None))]
