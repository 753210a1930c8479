"""What every way through a model takes and gives."""

from typing import NamedTuple

from torch import Tensor

from tritonmem.ops.backends import Backend
from tritonmem.reference.rnn import Parts


class Request(NamedTuple):
    """A checked call. In its state, a built-in memory's is a list of tensors."""

    input: Tensor  # [T,B,input_size]
    state: Parts
    modes: Tensor | None
    backend: Backend
    trace: bool
    in_place: bool


class Result(NamedTuple):
    output: Tensor
    state: Parts
    heads: dict[str, Tensor]  # if traced: the memory's weights `[T,B,...]`, by their names
