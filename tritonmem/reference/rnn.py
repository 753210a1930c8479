"""A controller and a memory, step by step, with padding and resets."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from tritonmem_kernels.contract import HOLD, RESET


def where_rows(rows: Tensor, chosen: Any, other: Any) -> Any:
    """`torch.where` on the batch axis of two pytrees."""

    def where(a: Tensor | None, b: Any) -> Tensor | None:
        return None if a is None else a.where(rows.view(-1, *[1] * (b.dim() - 1)), b)

    return tree_map(where, chosen, other)


def masked_step(
    step: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    state: Sequence[Tensor],
    initial: Sequence[Tensor],
    mode: Tensor,
) -> list[Tensor]:
    """Take a memory's `step` in each row's `mode`. Return the reads, then the new state."""
    reads, *new_state = step(where_rows(mode == RESET, list(initial), list(state)))
    return where_rows(mode == HOLD, [torch.zeros_like(reads), *state], [reads, *new_state])


def unroll(
    control: Callable[[int, Tensor, Any], tuple[Tensor, Any]],
    access: Callable[[int, Tensor, Sequence[Tensor]], Sequence[Tensor]] | None,
    input: Tensor,
    state: tuple[Any, Tensor, Sequence[Tensor]],
    initial_controller: Any,
    modes: Tensor | None,
) -> Iterator[tuple[Tensor, tuple[Any, Tensor, Sequence[Tensor]]]]:
    """Yield each step's features, for the output layer, and the state after it.

    `control(t, input, state)` is the controller. `access(t, hidden, memory)` is the interface
    layer and the memory, which applies the step's modes to its own state.
    """
    controller, reads, memory = state
    for t, step_input in enumerate(input.unbind()):
        before = controller, reads
        if modes is not None:
            initial = initial_controller, torch.zeros_like(reads)
            controller, reads = where_rows(modes[t] == RESET, initial, before)

        joined = torch.cat([step_input, reads.flatten(1).to(input.dtype)], 1)
        hidden, controller = control(t, joined, controller)
        if access is not None:
            reads, *memory = access(t, hidden, memory)
        features = torch.cat([hidden, reads.flatten(1).to(hidden.dtype)], 1)

        if modes is not None:
            controller, reads = where_rows(modes[t] == HOLD, before, (controller, reads))
        yield features, (controller, reads, memory)
