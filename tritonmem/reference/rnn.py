"""A controller and a memory, step by step, with padding and resets."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tritonmem.precision import cast
from tritonmem_kernels.contract import HOLD, RESET, RUN
from tritonmem_kernels.torch_internals import pytree

Parts = tuple[Any, Tensor, Any]  # a state's controller, reads and memory
Step = Callable[[int, Tensor, Any], tuple[Tensor, Any]]  # (t, input, state) → output, state


def where_rows(rows: Tensor, chosen: Any, other: Any) -> Any:
    """`torch.where` on the batch axis of two pytrees."""

    def where(a: Tensor | None, b: Any) -> Tensor | None:
        return None if a is None else a.where(rows.view(-1, *[1] * (b.dim() - 1)), b)

    return pytree.tree_map(where, chosen, other)


def masked_step(
    step: Callable[[Any], tuple[Tensor, Any]], state: Any, initial: Any, mode: Tensor
) -> tuple[Tensor, Any]:
    """Take a memory's `step` in each row's `mode`. Return the reads and the new state."""
    # A held row's result is dropped, but NaN in its state would still spoil the gradients.
    reads, new_state = step(where_rows(mode != RUN, initial, state))
    return where_rows(mode == HOLD, (torch.zeros_like(reads), state), (reads, new_state))


def unroll(
    control: Step,
    access: Step | None,
    input: Tensor,
    state: Parts,
    initial_controller: Any,
    modes: Tensor | None,
) -> tuple[Tensor, Parts]:
    """Return the output layer's input at every step, and the final state.

    `control(t, input, state)` is the controller. `access(t, hidden, memory)` is the interface
    layer and the memory, which applies the step's modes to its own state and reads `[B,R·W]`.
    """
    controller, reads, memory = state[0], state[1].flatten(1), state[2]
    all_hidden, all_reads = [], []
    for t, step_input in enumerate(input.unbind()):
        before = controller, reads
        if modes is not None:
            initial = initial_controller, torch.zeros_like(reads)
            # A row of length 0 may hold anything, and its dropped steps must stay finite.
            afresh = (modes[t] == RESET) | (modes[0] == HOLD)
            controller, reads = where_rows(afresh, initial, before)

        joined = torch.cat([step_input, cast(reads, input.dtype)], 1)
        hidden, controller = control(t, joined, controller)
        if access is not None:
            reads, memory = access(t, hidden, memory)
        all_hidden.append(hidden)
        all_reads.append(reads)

        if modes is not None:
            controller, reads = where_rows(modes[t] == HOLD, before, (controller, reads))
    features = torch.cat([torch.stack(all_hidden), torch.stack(all_reads).to(hidden.dtype)], 2)
    return features, (controller, reads.reshape(state[1].shape).clone(), memory)
