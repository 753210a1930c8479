"""The state that a call starts from: the initial one, or a given one once it is checked."""

from typing import Any

import torch
from torch import Tensor

from tritonmem.checks import check_tensor
from tritonmem.controller import BuiltinController
from tritonmem.execution import own_state
from tritonmem.memory.base import Memory
from tritonmem.memory.fused import FusedMemory, as_start
from tritonmem.parameters import unsharded
from tritonmem.precision import widened
from tritonmem.reference.rnn import Parts
from tritonmem.state import RNNState
from tritonmem_kernels.torch_internals import pytree


def working_dtype(memory: Memory, otherwise: torch.dtype) -> torch.dtype:
    """That of a memory's parameters, if it has any."""
    return next((x.dtype for x in memory.parameters() if x.is_floating_point()), otherwise)


def initial_reads(memory: Memory | None, batch_size: int, like: Tensor) -> Tensor:
    return like.new_zeros(batch_size, *((0, 0) if memory is None else memory.read_shape))


def initial_controller(controller: Any, batch_size: int) -> Any:
    state = controller.initial_state(batch_size)
    return state if isinstance(controller, BuiltinController) else pytree.tree_map(unsharded, state)


def initial_memory(memory: Memory, batch_size: int, like: Tensor, **options: Any) -> Any:
    """`like` has the model's device, and the dtype that it computes in."""
    is_fused = isinstance(memory, FusedMemory)
    is_overridden = isinstance(memory, FusedMemory) and memory.overrides_initial_state()
    dtype = like.dtype if is_fused else working_dtype(memory, like.dtype)
    state = memory.initial_state(batch_size, like.device, dtype, **options)
    state = pytree.tree_map(unsharded, as_start(state) if is_overridden else state)
    return own_state.check_batch_first(f"memory.initial_state({batch_size})", state, batch_size)


def initial_parts(controller: Any, memory: Memory | None, batch_size: int, like: Tensor) -> Parts:
    if isinstance(memory, FusedMemory):
        start: Any = memory.starting_tensors(batch_size, like)
    else:
        start = None if memory is None else initial_memory(memory, batch_size, like)
    reads = initial_reads(memory, batch_size, like)
    return initial_controller(controller, batch_size), reads, start


def given_parts(
    controller: Any, memory: Memory | None, state: RNNState, input: Tensor, like: Tensor
) -> Parts:
    if not isinstance(state, RNNState):
        raise TypeError(
            f"state: expected an RNNState, from this model or its initial_state(), "
            f"got {type(state).__name__}"
        )
    layers, reads, stored, batch_size = state.controller, state.reads, state.memory, input.shape[1]
    is_builtin, is_fused = (
        isinstance(controller, BuiltinController),
        isinstance(memory, FusedMemory),
    )
    if isinstance(reads, Tensor) and reads.dim() and reads.shape[0] != batch_size:
        raise ValueError(f"state: expected the input's batch size {batch_size}, got {len(reads)}")
    if input.dtype != like.dtype and isinstance(reads, Tensor) and reads.dtype == input.dtype:
        # FSDP's mixed precision rounds a state along with the input. The built-in parts go back.
        reads, layers = widened(reads), widened(layers) if is_builtin else layers
        stored = widened(stored) if is_fused else stored

    if isinstance(memory, FusedMemory):
        stored = memory.unpack_state("state.memory", stored, batch_size, like)
    elif memory is not None:
        own_state.check_given("state.memory", stored, initial_memory(memory, 1, like), batch_size)
    elif stored is not None:
        raise TypeError(f"state.memory: expected None, got {type(stored).__name__}")
    read_shape = (0, 0) if memory is None else memory.read_shape
    check_tensor("state.reads", reads, (batch_size, *read_shape), (like.dtype,), like.device)
    if is_builtin:
        controller.check_state(layers, batch_size, like.dtype, like.device)
    else:
        own_state.check_given("state.controller", layers, controller.initial_state(batch_size))
    return layers, reads, stored


def as_state(memory: Memory | None, parts: Parts) -> RNNState:
    layers, reads, stored = parts
    if isinstance(memory, FusedMemory):
        return RNNState(layers, reads, memory.state_type(*stored))
    return RNNState(layers, reads, None if memory is None else stored)
