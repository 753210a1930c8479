"""What a back end provides. `cpu` and `gpu` have the same modules with the same names in them.

Dimensions: T steps, B batch, N slots, W width, H heads, R read heads, S shift taps, C hidden size.

Floating tensors are float32, already validated, and have B > 0 and T > 0. Inputs and incoming
gradients have any strides and are never written. Results are new and contiguous.

Plans. All work goes through a plan: a function `plan(tensors, *settings)` that returns results.

    run(plan, tensors, *settings) -> results
    start(plan, tensors, *settings) -> results, step
        Here the plan returns its results and a memory's run. `step(t)` takes that step.

The GPU calls the plan each time. The CPU calls it once for each layout of the tensors, on stand-ins
that hold no numbers, and repeats what it recorded as one launch. So a plan takes views of its
tensors, and does all else through the names below. The CPU also has `is_prepared` and `repeat`.

Functions. For each of the six, with a gradient for every input but `usage`:

    NAME(*inputs, *settings) -> tuple of outputs
    NAME_backward(*grad_outputs, *inputs, *settings) -> tuple of gradients

Memories. The module `memories.NAME` has two classes of run. `final` is the state to fill. Where it
holds the given tensor itself, which `scan.in_place_copy` then made, that is updated in place.

    Forward(call, final)
    Backward(call, gradients)    its `grad_state` is filled once step 0 has run

The module `scan`:

    forward(controller, memory)               the time loop, over the buffers of `loop`; either
    backward(controller, gradients, memory)   `controller` or `memory` may be None
    pack(weights, backward, rows)             each `Weight` in the form that the loop multiplies
                                              by, `rows` times in all
    multiply(products)                        each `Product`; none may need another's result
    sum_rows(out, x)                          out = x.sum(0), of a matrix
    copy(out, x), add(out, x)                 `x` is a number, or broadcasts to `out`
    contiguous(x)                             `x`, or a copy
    join(out, parts), split(parts, x)         along the last axis
    mark_running(out, modes)                  out[t,b] = 1 where the mode is RUN, and else 0
    take_last(sequence, modes) -> rows        of `sequence [T+1,B,·]`, each batch row after its
    put_last(sequence, rows, modes)           last real step
    new_empty(like, shape, dtype=float32)     for a result
    new_buffer(like, shape, dtype=float32)    the same, where its storage may be larger
    checkpoint_size(shape)                    the numbers that a checkpoint of one row takes
    in_place_copy(tensor)                     outside a plan: a copy of a checkpointed tensor, laid
                                              out for updates in place
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from tritonmem_kernels.description import Description
from tritonmem_kernels.record import Record

COSINE_EPS = 1e-6
SHARPEN_FLOOR = 1e-16

# What a memory does with one batch row at one step: the values of the int8 tensor `modes`.
RUN = 0
RESET = 1  # start from the initial state; no gradient reaches earlier steps
HOLD = 2  # padding, so only at the end: keep the state, read zeros, no gradient to the interface

# Controller cells. Gates are torch's (i, f, g, o) for LSTM and (r, z, n of the input, n of the
# hidden state) for GRU. The state is [h | c] for LSTM, else h, or empty in a feedforward layer.
LSTM = 0
GRU = 1
TANH = 2
RELU = 3


class NTMSettings(NamedTuple):
    slots: int
    width: int
    read_heads: int
    write_heads: int
    shift_range: int


class LRUASettings(NamedTuple):
    slots: int
    width: int
    heads: int
    decay: float
    key_strength: bool
    separate_values: bool


class Product(NamedTuple):
    """`out = x @ weight`, plus any `bias`. Rows of `out` are contiguous."""

    out: Tensor
    x: Tensor
    weight: Tensor
    bias: Tensor | None = None


class Block(NamedTuple):
    """Part of a weight, and where it starts."""

    matrix: Tensor
    row: int
    column: int


class Weight(NamedTuple):
    """`[outputs,inputs]`, zero outside its blocks: one to three, by rising column and then row.

    The way forward multiplies by its transpose, and the way back by the weight itself.
    """

    outputs: int
    inputs: int
    blocks: Sequence[Block]


class Call(NamedTuple):
    """A memory's share of a sequence, either way."""

    description: Description
    state: dict[str, Tensor]  # the given one
    interface: Tensor  # [T,B,interface_size], contiguous; step t is filled just in time
    modes: Tensor | None  # [T,B]; None is RUN everywhere
    record: Record  # the way back leaves it unchanged, and may start before its last step
    # [T,B,R·W] with unit stride on the last axis: forward to fill, and backward their gradient,
    # of which step t is filled just in time.
    reads: Tensor


class CallGradients(NamedTuple):
    final: dict[str, Tensor]  # of the differentiable state
    traced: dict[str, Tensor]  # of the record's traced entries, if any; unused at padding
    interface: Tensor  # to fill: laid out like `Call.interface`
