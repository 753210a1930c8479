"""Calling a model's submodules at every step: for a user's own parts, hooks and wrappers."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tritonmem.checks import check_tensor
from tritonmem.controller import BuiltinController
from tritonmem.execution import hooks, in_place, own_state, starting
from tritonmem.execution.chain import Chain
from tritonmem.execution.request import Request, Result
from tritonmem.execution.select import Access, Path
from tritonmem.memory.fused import FusedMemory
from tritonmem.ops.backends import choose_backend, is_direct
from tritonmem.precision import cast, without_autocast
from tritonmem.reference.rnn import Step, masked_step, unroll

TRACED = "read_weights", "write_weights"


def run(model: Any, path: Path, request: Request) -> Result:
    """The result's output is the output layer's input."""
    controller, layer, memory = model.controller, model.interface, model.memory
    input, state, modes = request.input, request.state, request.modes
    batch_size, dtype, device = input.shape[1], state[1].dtype, input.device
    call, initial, hidden_size = controller, None, model.hidden_size
    if isinstance(controller, BuiltinController):
        call = partial(hooks.call_step, controller)
    if modes is not None:
        start = partial(starting.initial_controller, controller)
        initial = own_state.maskable_start("controller", start, batch_size)
        own_state.check_fixed("state.controller", state[0], initial)

    def control(t: int, input: Tensor, state: Any) -> tuple[Tensor, Any]:
        output, state = _pair(call(input, state), "controller.forward", "(output, state)")
        check_tensor("the controller's output", output, (batch_size, hidden_size), device=device)
        if modes is not None:
            own_state.check_fixed("the controller's new state", state, initial)
        return output, state

    if (access := path.access) is None:
        return Result(*unroll(control, None, input, state, initial, modes), {})
    chain = Chain(memory, request, path.interface) if access is Access.CHAIN else None
    build = _op_step if access is Access.OP else _module_step
    step_memory = chain.step if chain else build(memory, request)
    if access is Access.MODULE:
        dtype = starting.working_dtype(memory, dtype)
    shape, heads = (batch_size, memory.interface_size), []

    def command(t: int, hidden: Tensor, state: Any) -> tuple[Tensor, Any]:
        if not path.interface:
            hidden = layer(hidden)
            check_tensor("the interface layer's output", hidden, shape, device=device)
        reads, state = step_memory(t, cast(hidden, dtype), state)
        if request.trace and not chain:
            heads.append(head_weights(memory, state))
        return reads, state

    features, final = unroll(control, command, input, state, initial, modes)
    if not isinstance(memory, FusedMemory):
        own_state.check_batch_first("memory.forward's state", final[2], batch_size)
    return Result(features, final, chain.take_heads() if chain else _stacked(heads))


def head_weights(memory: Any, state: Any) -> dict[str, Tensor]:
    """Those of its weights that a memory's state has, as attributes or in a dictionary."""
    if isinstance(memory, FusedMemory):
        state = dict(zip(memory.description.state, state, strict=True))
    get: Any = state.get if isinstance(state, Mapping) else lambda name: getattr(state, name, None)
    return {name: get(name) for name in TRACED if get(name) is not None}


def _stacked(heads: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    for step in heads:
        for name, weights in step.items():
            check_tensor(f"to trace them, the memory's {name}", weights, heads[0][name].shape)
    return {name: torch.stack([step[name] for step in heads]) for name in heads[0]} if heads else {}


def _op_step(memory: FusedMemory, request: Request) -> Step:
    op, settings, backend, modes = memory.step_op, memory.settings, request.backend, request.modes

    def step(t: int, interface: Tensor, state: Any) -> tuple[Tensor, Any]:
        inputs = [interface, None if modes is None else modes[t], *state]
        if request.in_place and is_direct(inputs, backend):
            reads, *state = in_place.run(op, memory, inputs, settings, backend)
        else:
            reads, *state = op(inputs, settings, backend)
        return reads, state

    return step


def _module_step(memory: Any, request: Request) -> Step:
    """A step through the module itself, so that its hooks and overrides run."""
    like, modes, is_fused = request.state[1], request.modes, isinstance(memory, FusedMemory)
    batch_size, initial = like.shape[0], None
    if is_fused and choose_backend(memory.backend, like.device, like.dtype) != request.backend:
        memory = copy.copy(memory)
        memory.backend = request.backend
    if modes is not None and is_fused:
        initial = memory.starting_tensors(batch_size, like)
    elif modes is not None:
        start = partial(starting.initial_memory, memory, like=like)
        initial = own_state.maskable_start("memory", start, batch_size)
        own_state.check_fixed("state.memory", request.state[2], initial)

    def call(interface: Tensor, state: Any) -> tuple[Tensor, Any]:
        with without_autocast(like.device):
            result = memory(interface, memory.state_type(*state) if is_fused else state)
        reads, state = _pair(result, "memory.forward", "(reads, state)")
        shape = batch_size, *memory.read_shape
        check_tensor("memory.forward's reads", reads, shape, device=like.device)
        if is_fused:
            state = memory.unpack_state("memory.forward's state", state, batch_size, like)
        elif modes is not None:
            own_state.check_fixed("memory.forward's state", state, initial)
        return cast(reads.flatten(1), like.dtype), state

    def step(t: int, interface: Tensor, state: Any) -> tuple[Tensor, Any]:
        if modes is None:
            return call(interface, state)
        return masked_step(partial(call, interface), state, initial, modes[t])

    return step


def _pair(result: Any, name: str, expected: str) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        length = f" of {len(result)}" if isinstance(result, tuple | list) else ""
        raise TypeError(f"{name}: expected {expected}, got {type(result).__name__}{length}")
    return result[0], result[1]
