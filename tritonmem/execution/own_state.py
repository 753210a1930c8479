"""The state of a user's own controller or memory, of which only the user knows the layout."""

import contextlib
from collections.abc import Callable
from typing import Any

from torch import Tensor

from tritonmem.checks import FLOAT_DTYPES, check_tensor
from tritonmem_kernels.torch_internals import pytree


def check_given(name: str, state: Any, initial: Any, batch_size: int | None = None) -> None:
    """`state` must be laid out like the `initial` one, whose batch `batch_size` replaces."""
    leaves, layout = pytree.tree_flatten(state)
    expected, expected_layout = pytree.tree_flatten(initial)
    if len(leaves) != len(expected):
        raise ValueError(f"{name}: expected {expected_layout}, got {layout}")
    # A dict goes by its keys. Where that fails, as for a list in a tuple's place, by position.
    with contextlib.suppress(ValueError):
        leaves = expected_layout.flatten_up_to(state)
    for leaf, like in zip(leaves, expected, strict=True):
        if isinstance(like, Tensor):
            # Other axes may grow, and autocast may change the dtype.
            rows = like.shape[:1] if batch_size is None else [batch_size]
            shape: list[int | str] = [*rows, *["·"] * (like.dim() - 1)]
            dtypes = FLOAT_DTYPES if like.is_floating_point() else (like.dtype,)
            check_tensor(name, leaf, shape, dtypes, like.device)


def check_batch_first(name: str, state: Any, batch_size: int, when: str = "") -> Any:
    for leaf in pytree.tree_leaves(state):
        if leaf is not None and (not isinstance(leaf, Tensor) or leaf.shape[:1] != (batch_size,)):
            raise ValueError(
                f"{name}: {when}expected tensors with the batch first, alone or in tuples, lists, "
                f"dicts or registered dataclasses, got {_outline(leaf)}"
            )
    return state


def maskable_start(owner: str, initial_state: Callable[[int], Any], batch_size: int) -> Any:
    """The initial state, for a call that holds or resets rows."""

    def checked(size: int) -> Any:
        name = f"{owner}.initial_state({size})"
        return check_batch_first(name, initial_state(size), size, "with lengths or reset, ")

    initial = checked(batch_size)
    checked(2 if batch_size == 1 else 1)  # a first axis of layers may be as long as this batch
    return initial


def check_fixed(name: str, state: Any, initial: Any) -> None:
    """Rows are held or reset by choosing between two states, which must then be alike."""
    expected, layout = pytree.tree_flatten(initial)
    try:
        leaves = layout.flatten_up_to(state)
    except ValueError:
        raise ValueError(
            f"{name}: with lengths or reset, expected the initial state's shapes "
            f"{pytree.tree_map(_outline, initial)}, got {pytree.tree_map(_outline, state)}"
        ) from None
    found, wanted = [*map(_outline, leaves)], [*map(_outline, expected)]
    if found != wanted:
        raise ValueError(
            f"{name}: with lengths or reset, expected the initial state's shapes {wanted}, "
            f"got {found}"
        )


def _outline(leaf: Any) -> Any:
    return list(leaf.shape) if isinstance(leaf, Tensor) else type(leaf).__name__
