"""A call from start to end: its state, the controller's hooks, the chosen path and the output."""

from typing import Any

from torch import Tensor

from tritonmem.checks import check_tensor
from tritonmem.controller import BuiltinController
from tritonmem.execution import hooks, scanned, starting, stepwise
from tritonmem.execution.request import Request, Result
from tritonmem.execution.select import Path, choose_path
from tritonmem.memory.fused import FusedMemory
from tritonmem.ops.backends import choose_backend
from tritonmem.precision import cast, compute_dtype, widened
from tritonmem.reference.rnn import Parts
from tritonmem.state import RNNState
from tritonmem_kernels.contract import HOLD


def run(
    model: Any,
    input: Tensor,
    state: RNNState | None,
    modes: Tensor | None,
    resets: bool,
    trace: bool = False,
    in_place: bool = False,
) -> tuple[Tensor, RNNState, dict[str, Tensor]]:
    """Run the checked `input [T,B,input_size]`. Return the output, the state and any trace."""
    controller, memory, (steps, batch_size, _) = model.controller, model.memory, input.shape
    like = input.new_empty(0, dtype=compute_dtype(input.dtype))
    defers = model.backend == "auto" and isinstance(memory, FusedMemory)
    backend = choose_backend(memory.backend if defers else model.backend, like.device, like.dtype)
    if state is None and steps == 0:  # it is returned, so views will not do
        state = model.initial_state(batch_size)
    if state is None:
        parts = starting.initial_parts(controller, memory, batch_size, like)
    else:
        parts = starting.given_parts(controller, memory, state, input, like)
    is_hooked = isinstance(controller, BuiltinController) and hooks.has_pre_hooks(controller)
    if is_hooked:
        input, parts = _open_call(controller, input, parts, modes)

    request = Request(input, parts, modes, backend, trace, in_place)
    path = Path(None) if steps == 0 else choose_path(model, input, parts[2], resets, backend)
    if steps == 0:
        output, final, heads = _no_steps(model, request)
    elif path.weights is not None:
        output, final, heads = scanned.run(controller, memory, path.weights, request)
    else:
        output, final, heads = stepwise.run(model, path, request)
    if is_hooked:
        output, final = hooks.close_call(controller, (input, parts[0]), (output, final))
    if not path.includes_output():
        output = model.output(output)
    return output, starting.as_state(memory, final), heads


def _no_steps(model: Any, request: Request) -> Result:
    input, (_, reads, stored) = request.input, request.state
    features = input.new_zeros(0, len(reads), model.hidden_size + reads.flatten(1).shape[1])
    heads = stepwise.head_weights(model.memory, stored)
    return Result(features, request.state, {name: x[None][:0] for name, x in heads.items()})


def _open_call(
    controller: BuiltinController, input: Tensor, state: Parts, modes: Tensor | None
) -> tuple[Tensor, Parts]:
    """Run the controller's pre-hooks, and check what they give."""
    changed, layers = hooks.open_call(controller, input, state[0])
    check_tensor("input, after the pre-hooks", changed, input.shape, device=input.device)
    layers = widened(layers)
    controller.check_state(layers, input.shape[1], state[1].dtype, input.device)
    if modes is not None and changed is not input:
        changed = changed.masked_fill((modes == HOLD)[..., None], 0)
    return cast(changed, input.dtype), (layers, *state[1:])
