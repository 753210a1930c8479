"""Calling a model's submodules at every step: for a user's own controller, hooks and wrappers."""

import copy
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves

from tritonmem.backends import choose_backend
from tritonmem.checks import FLOAT_DTYPES, check_tensor
from tritonmem.fusion import is_stock_memory
from tritonmem.memory.base import Memory
from tritonmem.precision import cast
from tritonmem.reference.rnn import Parts, masked_step, unroll


def check_state(state: Any, initial: Any) -> None:
    """`state` must be laid out like the controller's `initial` one."""
    (leaves, layout), (expected, expected_layout) = tree_flatten(state), tree_flatten(initial)
    if len(leaves) != len(expected):
        raise ValueError(f"state.controller: expected {expected_layout}, got {layout}")
    for leaf, like in zip(leaves, expected, strict=True):
        if isinstance(like, Tensor):
            # Other axes may grow, and autocast may change the dtype.
            shape: list[int | str] = [like.shape[0], *["·"] * (like.dim() - 1)]
            dtypes = FLOAT_DTYPES if like.is_floating_point() else (like.dtype,)
            check_tensor("state.controller", leaf, shape, dtypes, like.device)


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
    batch_size, dtype = input.shape[1], state[1].dtype

    def control(t: int, input: Tensor, state: Any) -> tuple[Tensor, Any]:
        result = controller(input, state)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"controller: expected (output, state), got {type(result).__name__}")
        check_tensor("the controller's output", result[0], (batch_size, hidden_size))
        return result[0], result[1]

    def access(t: int, hidden: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
        assert memory is not None
        assert interface_layer is not None
        interface, mode = cast(interface_layer(hidden), dtype), None if modes is None else modes[t]
        check_tensor("the interface layer's output", interface, (batch_size, memory.interface_size))
        if not is_stock_memory(memory):
            return _call_memory(memory, backend, interface, state, mode)
        return memory.step_op([interface, mode, *state], memory.settings, backend)

    initial = None if modes is None else controller.initial_state(batch_size)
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
