"""The state of a user's own controller, of which only the user knows the layout."""

from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves

from tritonmem.checks import FLOAT_DTYPES, check_tensor


def check_given(state: Any, initial: Any) -> None:
    """`state` must be laid out like the controller's `initial` one."""
    (leaves, layout), (expected, expected_layout) = tree_flatten(state), tree_flatten(initial)
    if len(leaves) != len(expected):
        raise ValueError(f"state.controller: expected {expected_layout}, got {layout}")
    for leaf, like in zip(leaves, expected, strict=True):
        if isinstance(like, Tensor):
            # Other axes may grow, and autocast may change the dtype.
            shape: list[int | str] = [*like.shape[:1], *["·"] * (like.dim() - 1)]
            dtypes = FLOAT_DTYPES if like.is_floating_point() else (like.dtype,)
            check_tensor("state.controller", leaf, shape, dtypes, like.device)


def check_batch_first(initial: Any, batch_size: int) -> None:
    for leaf in tree_leaves(initial):
        if leaf is not None and (not isinstance(leaf, Tensor) or leaf.shape[:1] != (batch_size,)):
            raise ValueError(
                f"controller.initial_state({batch_size}): with lengths or reset, expected tensors "
                f"with the batch first, got {_outline(leaf)}"
            )


def check_fixed(name: str, state: Any, initial: Any) -> None:
    """Rows are held or reset by choosing between two states, which must then be alike."""
    found, wanted = ([_outline(x) for x in tree_leaves(tree)] for tree in (state, initial))
    if found != wanted:
        raise ValueError(
            f"{name}: with lengths or reset, expected the initial state's shapes {wanted}, "
            f"got {found}"
        )


def _outline(leaf: Any) -> Any:
    return list(leaf.shape) if isinstance(leaf, Tensor) else type(leaf).__name__
