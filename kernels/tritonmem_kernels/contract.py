"""What a back end provides. `cpu` and `gpu` have the same modules with the same names in them.

Dimensions: T steps, B batch, N slots, W width, H heads, R read heads, S shift taps, C hidden size.

Floating tensors are float32, already validated, and have B > 0 and T > 0. Inputs and incoming
gradients have any strides and are never written. Results are new and contiguous.

Functions. For each of the six, the back end's package exports

    NAME(*inputs, *settings) -> tuple of outputs
    NAME_backward(*grad_outputs, *inputs, *settings) -> tuple of gradients

with a gradient for every input but `usage`.

Memories. The modules `ntm` and `lrua` each have `allocate_record`, `Forward` and `Backward`,
described below. A state is its tensors in the order of the state class; `usage` has no gradient
and is absent from `grad_final` and `grad_state`.

The module `scan` has

    forward(controller, memory)               the time loop, over the buffers of `loop`; either
    backward(controller, gradients, memory)   `controller` or `memory` may be None
    multiply(products)                        each `Product`; none may need another's result
    pack(weights, backward)                   each weight in the form that the loop multiplies by.
                                              A weight is `[out,in]`, as blocks side by side; the
                                              way back multiplies by it, not by its transpose.
    new_empty(like, shape)                    a large buffer
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

COSINE_EPS = 1e-6
SHARPEN_FLOOR = 1e-16
NTM_INITIAL_CONTENTS = 1e-6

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


def segment_length(steps: int) -> int:
    """Steps between saved copies of the memory. Symbolic, so new lengths do not recompile."""
    if type(steps) is int:
        return math.isqrt(steps) + 1
    return torch.sym_int(torch.sym_sqrt(steps)) + 1


class AllocateRecord(Protocol):
    def __call__(self, settings: tuple, interface: Tensor, keep: bool) -> list[Tensor]:
        """Return the empty tensors that `Forward` fills for `Backward`.

        It also runs on fake tensors with symbolic T and B, and must not branch on either. The
        first tensor is int64 `[T,B,choices]`: each step's discrete choices (LRUA's least-used
        slots), valid in every mode. Without `keep` no backward pass follows, and nothing else
        grows with T.
        """


class Forward(Protocol):
    """A memory's run over a sequence. `final` holds the state once the last step has run."""

    final: Sequence[Tensor]

    def __init__(
        self,
        settings: tuple,
        state: Sequence[Tensor],
        interface: Tensor,  # [T,B,interface_size], contiguous; step t is filled just in time
        modes: Tensor | None,  # [T,B]; None is RUN everywhere
        record: Sequence[Tensor],
        keep: bool,
        reads: Tensor,  # out: [T,B,R·W], unit stride on the last axis only
    ) -> None: ...


class Backward(Protocol):
    """The run back. It leaves `record` unchanged; `grad_state` is ready once step 0 has run."""

    grad_state: Sequence[Tensor]

    def __init__(
        self,
        settings: tuple,
        state: Sequence[Tensor],
        interface: Tensor,
        modes: Tensor | None,
        record: Sequence[Tensor],
        grad_final: Sequence[Tensor],
        grad_reads: Tensor,  # laid out like `reads`; step t is filled just in time
        grad_interface: Tensor,  # out: laid out like `interface`, not initialised
    ) -> None: ...
