"""Handing a model's weights and state to the scan."""

from typing import Any

import torch

from tritonmem.controller import BuiltinController
from tritonmem.execution import in_place
from tritonmem.execution.request import Request, Result
from tritonmem.ops.backends import is_direct
from tritonmem.ops.kind import split_trace
from tritonmem.precision import autocast_dtype, cast
from tritonmem.scan.arguments import flatten_state, parse_state
from tritonmem.scan.op import BARE_SCAN


def run(controller: BuiltinController, memory: Any, weights: list[Any], request: Request) -> Result:
    """Without the output layer's `weights`, the result's output is that layer's input."""
    input, state, layout, backend = request.input, request.state, controller.layout, request.backend
    dtype, output_dtype = state[1].dtype, weights[0].dtype
    if weights[-1] is not None:
        output_dtype = weights[-1].dtype
        if dtype != torch.float64:
            output_dtype = autocast_dtype(input.device) or output_dtype
    weights = [x if x is None else cast(x, dtype) for x in weights]
    dropout = controller.draw_dropout(input.shape[0], state[1])
    tensors = flatten_state(state[0], state[1], state[2] or ())
    inputs = [cast(input, dtype), request.modes, dropout, *weights, *tensors]

    if memory is None:
        output, *results = BARE_SCAN(inputs, layout, backend)
    elif request.in_place and is_direct(inputs, backend):
        settings = (*layout, *memory.settings)
        output, *results = in_place.run(memory.scan_op, memory, inputs, settings, backend)
    else:
        op = memory.trace_op if request.trace else memory.scan_op
        output, *results = op(inputs, (*layout, *memory.settings), backend)
    final, traced = results[: len(tensors)], results[len(tensors) :]
    heads = split_trace(memory.description, traced) if traced else {}
    return Result(cast(output, output_dtype), parse_state(final, layout), heads)
