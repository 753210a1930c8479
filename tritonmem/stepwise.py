"""Calling a model's submodules at every step: for a user's own controller, hooks and wrappers."""

import copy
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from tritonmem import hooks, own_state
from tritonmem.backends import choose_backend
from tritonmem.checks import check_tensor
from tritonmem.controller import BuiltinController
from tritonmem.fusion import is_stock_memory
from tritonmem.memory.base import Memory
from tritonmem.parameters import unsharded
from tritonmem.precision import cast
from tritonmem.reference.rnn import Parts, masked_step, unroll


def initial_state(controller: Any, batch_size: int) -> Any:
    state = controller.initial_state(batch_size)
    return state if isinstance(controller, BuiltinController) else tree_map(unsharded, state)


def run(
    controller: Any,
    interface_layer: nn.Module | None,
    memory: Memory | None,
    backend: str,
    hidden_size: int,
    input: Tensor,
    state: Parts,
    modes: Tensor | None,
) -> tuple[Tensor, Parts]:
    """Return the output layer's input at every step, and the final state."""
    batch_size, dtype, device = input.shape[1], state[1].dtype, input.device
    is_builtin, initial = isinstance(controller, BuiltinController), None
    if modes is not None:
        if not is_builtin:  # a first axis of layers may happen to be as long as this batch
            own_state.check_batch_first(controller.initial_state(batch_size + 1), batch_size + 1)
        initial = initial_state(controller, batch_size)
        own_state.check_batch_first(initial, batch_size)
        own_state.check_fixed("state.controller", state[0], initial)

    def control(t: int, input: Tensor, state: Any) -> tuple[Tensor, Any]:
        result = (
            hooks.call_step(controller, input, state) if is_builtin else controller(input, state)
        )
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"controller: expected (output, state), got {type(result).__name__}")
        check_tensor("the controller's output", result[0], (batch_size, hidden_size))
        if modes is not None:
            own_state.check_fixed("the controller's new state", result[1], initial)
        return result[0], result[1]

    def access(t: int, hidden: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
        assert memory is not None
        assert interface_layer is not None
        interface, mode = cast(interface_layer(hidden), dtype), None if modes is None else modes[t]
        shape = batch_size, memory.interface_size
        check_tensor("the interface layer's output", interface, shape, device=device)
        if not is_stock_memory(memory):
            return _call_memory(memory, backend, interface, state, mode)
        return memory.step_op([interface, mode, *state], memory.settings, backend)

    return unroll(control, None if memory is None else access, input, state, initial, modes)


def _call_memory(
    memory: Memory, backend: str, interface: Tensor, state: Sequence[Tensor], mode: Tensor | None
) -> Sequence[Tensor]:
    """A step through the module itself, so that its hooks and overrides run."""
    if choose_backend(memory.backend, interface.device, interface.dtype) != backend:
        memory = copy.copy(memory)
        memory.backend = backend

    def step(state: Sequence[Tensor]) -> Sequence[Tensor]:
        reads, new_state = memory(interface, memory.state_type(*state))
        return [reads.flatten(1), *tree_leaves(new_state)]

    if mode is None:
        return step(state)
    initial = memory.initial_state(interface.shape[0], interface.device, interface.dtype)
    return masked_step(step, state, tree_leaves(initial), mode)
