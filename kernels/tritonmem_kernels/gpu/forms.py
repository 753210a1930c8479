"""The rule that picks how a sequence runs, from its sizes alone.

A program can multiply its own batch row by the controller's weights, but must stream them all from
the L2 cache to do so: about 64 bytes a clock on an H100, or 27,000 weights a microsecond. Rows
beyond one for each multiprocessor take turns. cuBLAS spreads the weights over the card and shares
them among the rows, but ends the launch, and a step then waits for Python. So a product stays in
the kernel while `turns × weights` is within what the launches that it saves would cost.

The limits are estimates from those figures. `make gpu-check` times both sides of each.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tritonmem_kernels.gpu.runtime.tiling import ceil_div

MULTIPROCESSORS = 132  # an H100's
SEQUENCE_WEIGHTS = 2**19  # about 20 µs a step each way, against four launches
PRODUCT_WEIGHTS = 2**16  # about 2.5 µs, against one more launch in a loop that remains
MAX_LAYERS = 4  # in one kernel: each is compiled on its own


class Form(NamedTuple):
    whole: bool  # one launch runs all the steps; otherwise Python loops over them
    gates: bool  # whether the layers' products are the kernels', and not cuBLAS's
    interface: bool  # the same for the interface's product


WHOLE = Form(whole=True, gates=True, interface=True)
STEPWISE = WHOLE._replace(whole=False)


def choose_form(
    rows: int, parts: int, layer_weights: Sequence[int], interface_weights: int
) -> Form:
    """`parts` is the number of programs that a row's memory takes."""
    turns, gate_weights = ceil_div(rows, MULTIPROCESSORS), sum(layer_weights)
    shallow = len(layer_weights) <= MAX_LAYERS
    if parts == 1 and shallow and turns * (gate_weights + interface_weights) <= SEQUENCE_WEIGHTS:
        return WHOLE
    gates = shallow and turns * gate_weights <= PRODUCT_WEIGHTS
    return Form(False, gates, turns * interface_weights <= PRODUCT_WEIGHTS)
