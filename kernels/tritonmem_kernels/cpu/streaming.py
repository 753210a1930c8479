"""One step of a whole model with no backward pass to follow, straight from its parameters.

The scan's preparations, packing the weights among them, cost several times the step itself.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from tritonmem_kernels.contract import GRU, RESET, RUN
from tritonmem_kernels.cpu.formulas.cell import cell
from tritonmem_kernels.cpu.product import add_linear
from tritonmem_kernels.cpu.run import ForwardRun
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.runtime.launch import Kernel, PreparedLaunch
from tritonmem_kernels.cpu.simd.access import matrix
from tritonmem_kernels.cpu.simd.rows import copy, fill


class Model(NamedTuple):
    cell: int
    hidden_size: int
    linears: list[tuple[Array, Array]]  # each layer's one or two, the interface, the output
    input: Array  # [B,input_size]
    reset: Array  # [B] booleans as bytes, of which any but 0 is true; or empty
    reads: Array  # [B,R,W], the previous step's
    states: list[tuple[Array, Array]]  # the old and the new h and c of each layer, then padding
    states_per_layer: int
    output: Array


@device
def _control(model: Model, b: int, reset: bool, x: Array, hidden: Array, scratch: Array) -> None:
    size, count = model.hidden_size, model.states_per_layer
    gates, old, new = scratch[:1], scratch[1:2, : count * size], scratch[2:, : count * size]
    per_layer = 2 if count else 1
    for depth in range((len(model.linears) - 2) // per_layer):
        for i in range(count):
            given = model.states[depth * count + i][0][b]
            copy(old[0, i * size : (i + 1) * size], given[: 0 if reset else size])
        fill(gates[0], 0.0)
        weight, bias = model.linears[depth * per_layer]
        add_linear(gates[0], x, weight, bias)
        if count:
            weight, bias = model.linears[depth * per_layer + 1]
            shared = 2 * size if model.cell == GRU else len(bias)
            add_linear(gates[0], old[0, :size], weight[:shared], bias)
            add_linear(gates[0, 3 * size :], old[0, :size], weight[shared:], bias[shared:])
        cell(model.cell, gates, old, new, matrix(hidden, 0, 1, size))
        for i in range(count):
            copy(model.states[depth * count + i][1][b], new[0, i * size :])
        x = hidden


@device
def _apply_linear(out: Array, x: Array, linear: tuple[Array, Array]) -> None:
    fill(out, 0.0)
    add_linear(out, x, linear[0], linear[1])


@functools.cache
def _kernel(step: Callable) -> Kernel:
    def stream(
        b: int, model: Model, memory: Any, x: Array, features: Array, scratch: Array
    ) -> None:
        reset, (_, heads, width) = len(model.reset) > 0 and model.reset[b] != 0, model.reads.shape
        memory.run.modes[0, b] = RESET if reset else RUN
        inputs, last = model.input.shape[1], len(model.linears) - 1
        copy(x[:inputs], model.input[b])
        reads = matrix(x, inputs, heads, width)
        for head in range(heads):
            copy(reads[head], model.reads[b, head, : 0 if reset else width])
        hidden = features[: model.hidden_size]
        _control(model, b, reset, x, hidden, scratch)
        _apply_linear(memory.run.interface[0, b], hidden, model.linears[last - 1])
        step(memory, 0, slice(b, b + 1))
        copy(features[model.hidden_size :], memory.reads[0, b])
        _apply_linear(model.output[b], features, model.linears[last])

    return Kernel(stream, step.__module__)


def suits(batch: int, weights: int) -> bool:
    """Each row reads all the weights by itself, so many rows are better off in the scan."""
    return 0 < batch <= 4 or 0 < batch * weights <= 2**22


def prepare(model: Model, memory: ForwardRun, tensors: Sequence[Tensor]) -> PreparedLaunch:
    """A launch in which `tensors`, of `model` and `memory`, stand in for those of each call."""
    weights = sum(weight.numel() for weight, _ in model.linears)
    work = memory.batch * (weights + memory.row_work)
    # A list takes its type from its first item, and a feedforward controller has no state.
    model = model._replace(states=[*model.states, (model.input, model.input)])
    x, features = (Scratch(model.linears[i][0].shape[1]) for i in (0, -1))
    arguments = model, memory.arguments(1), x, features, Scratch(3, 4 * model.hidden_size)
    return PreparedLaunch(_kernel(memory.step), memory.batch, work, arguments, tensors)
