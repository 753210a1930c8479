"""State objects: immutable pytrees of batch-first tensors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self

import torch
from torch import Tensor
from typing_extensions import TypeVar

from tritonmem.checks import FLOAT_DTYPES, check_tensor
from tritonmem_kernels.torch_internals import pytree

StateType = TypeVar("StateType", bound=type)
MemoryState = TypeVar("MemoryState", covariant=True, default=Any)

_ROW_DTYPES = (torch.int64, torch.int32, torch.bool)


class State:
    """The methods of every state class, which is a dataclass of pytrees.

    `map`, `cat` and `where` hand a state inside this one to its own method of that name.
    """

    def map(self, function: Callable[..., Any], *others: Self) -> Self:
        """`function` applied to each tensor, together with its counterparts in `others`."""

        def apply(name: str, first: Any, *rest: Any) -> Any:
            if isinstance(first, State):
                return first.map(function, *rest)
            return function(first, *rest) if isinstance(first, Tensor) else first

        return _combine("others", apply, type(self), [self, *others])

    def detach(self) -> Self:
        """The same values, cut off from the graph: for truncated backpropagation."""
        return pytree.tree_map_only(Tensor, Tensor.detach, self)

    def to(self, device: torch.device | str | int, *, non_blocking: bool = False) -> Self:
        """The same values on `device`."""
        return self.map(lambda x: x.to(device=device, non_blocking=non_blocking))

    def select(self, rows: Tensor | Sequence[int] | slice) -> Self:
        """The batch rows given by a slice, a boolean mask `[B]`, or indices, which may repeat."""
        if isinstance(rows, slice):
            return self.map(lambda x: x[rows])
        given = _as_tensor(rows, if_empty=torch.int64)
        check_tensor("rows", given, ("rows",), _ROW_DTYPES)
        if given.dtype != torch.bool:
            return self.map(lambda x: x[given])
        index = given.nonzero()[:, 0]  # once, as each would wait for a GPU

        def pick(x: Tensor) -> Tensor:
            check_tensor("rows", given, x.shape[:1], (torch.bool,))
            return x[index]

        return self.map(pick)

    @classmethod
    def cat(cls, states: Iterable[Self]) -> Self:
        """The states joined along the batch."""
        if not isinstance(states, Iterable):
            raise TypeError(f"states: expected a sequence of states, got {type(states).__name__}")
        states = list(states)
        if not states:
            raise ValueError("states: expected at least one state, got none")

        def join(name: str, *parts: Any) -> Any:
            first = parts[0]
            if isinstance(first, State):
                return type(first).cat(parts)
            _check_joinable(name, parts, same_batch=False)
            return torch.cat(parts) if isinstance(first, Tensor) else first

        return _combine("states", join, cls, states)

    def where(self, rows: Tensor | Sequence[bool], other: Self) -> Self:
        """This state's rows where the boolean `rows [B]` is set, and `other`'s elsewhere."""
        mask = _as_tensor(rows, if_empty=torch.bool)

        def choose(name: str, ours: Any, theirs: Any) -> Any:
            if isinstance(ours, State):
                return ours.where(mask, theirs)
            _check_joinable(name, (ours, theirs), same_batch=True)
            if not isinstance(ours, Tensor):
                return ours
            check_tensor("rows", mask, ours.shape[:1], (torch.bool,))
            column = mask.to(ours.device)[(..., *[None] * (ours.dim() - 1))]
            return torch.where(column, ours, theirs)

        return _combine("other", choose, type(self), [self, other])

    if not TYPE_CHECKING:  # so that a type checker still reports such a use
        # Unpacking ends here too. With `__iter__`, a state would pass for an `Iterable`.
        def __getitem__(self, index: object) -> None:
            names = ", ".join(field.name for field in fields(self))
            raise TypeError(
                f"{type(self).__name__} is not a tuple: its fields are {names}. A model's state "
                f"has an LSTM's as `h, c = state.controller[layer]`, each [B,hidden_size]. "
                f"For batch rows, use `state.select(rows)`."
            )


def _as_tensor(rows: Any, if_empty: torch.dtype) -> Tensor:
    if isinstance(rows, Tensor):
        return rows
    if not isinstance(rows, Iterable) or isinstance(rows, str):
        raise TypeError(f"rows: expected a tensor or a sequence, got {rows!r}")
    rows = list(rows)
    return torch.tensor(rows, dtype=None if rows else if_empty, device="cpu")


def _combine(argument: str, function: Callable[..., Any], cls: Any, states: Sequence[Any]) -> Any:
    """A `cls` with `function(name, *leaves)` at each leaf. A state inside another is one leaf."""
    for state in states:
        if not isinstance(state, cls):
            raise TypeError(f"{argument}: expected {cls.__name__}, got {type(state).__name__}")
    combined = {}
    for field in fields(states[0]):  # torch.compile cannot list a class's
        name = f"{argument}.{field.name}"
        first, *rest = (getattr(state, field.name) for state in states)
        leaves, layout = pytree.tree_flatten(first, is_leaf=_is_state)
        columns = zip(leaves, *(_counterparts(name, x, leaves, layout) for x in rest), strict=True)
        results = [function(name, *column) for column in columns]
        combined[field.name] = pytree.tree_unflatten(results, layout)
    return type(states[0])(**combined)


def _is_state(x: object) -> bool:
    return isinstance(x, State)


def _counterparts(name: str, tree: Any, leaves: list[Any], layout: Any) -> list[Any]:
    """The leaves of `tree` in the order of `layout`, which a dict's own need not be."""
    try:
        found = layout.flatten_up_to(tree)
    except ValueError:
        found = None
    if found is None or [_kind(x) for x in found] != [_kind(x) for x in leaves]:
        expected = pytree.tree_unflatten([_kind(x) for x in leaves], layout)
        got = pytree.tree_map(_kind, tree, is_leaf=_is_state)
        raise ValueError(f"{name}: expected the layout {expected}, got {got}")
    return found


def _kind(leaf: object) -> str:
    return "Tensor" if isinstance(leaf, Tensor) else type(leaf).__name__


def _check_joinable(name: str, leaves: Sequence[Any], same_batch: bool) -> None:
    first = leaves[0]
    if not isinstance(first, Tensor):
        for leaf in leaves:
            if leaf != first:
                raise ValueError(
                    f"{name}: what is not a tensor has no rows, so expected {first!r} in every "
                    f"state, got {leaf!r}"
                )
        return
    if first.dim() == 0:
        raise ValueError(f"{name}: expected tensors with the batch first, got shape []")
    shape: list[int | str] = [first.shape[0] if same_batch else "B", *first.shape[1:]]
    # Autocast may have changed the dtype of a user's own state since its `initial_state`.
    dtypes = FLOAT_DTYPES if first.is_floating_point() else (first.dtype,)
    for leaf in leaves:
        check_tensor(name, leaf, shape, dtypes, first.device)


def public_state(cls: StateType) -> StateType:
    """Register a pytree that is saved as `tritonmem.NAME` and passes a default `torch.load`."""
    cls.__module__ = "tritonmem"
    pytree.register_dataclass(cls, serialized_type_name=f"tritonmem.{cls.__name__}")
    torch.serialization.add_safe_globals([cls])
    return cls


@public_state
@dataclass(frozen=True, eq=False)
class RNNState(State, Generic[MemoryState]):
    """All that a `MemoryAugmentedRNN` carries from one step to the next.

    Attributes:
        controller: for a built-in controller, one tuple per layer of `[B,hidden_size]` tensors:
            `(h, c)`, `(h,)` or `()`. For your own, whatever it returns.
        reads: `[B,R,W]`, the last step's reads; `[B,0,0]` without a memory.
        memory: the memory's state, or None. `RNNState[LRUAState]` tells a type checker which.
    """

    controller: Any
    reads: Tensor
    memory: MemoryState


class Trace(NamedTuple, Generic[MemoryState]):
    """A run with each step's weights, `[T,B,heads,N]`; `[T,B,0,0]` without a memory."""

    output: Any
    state: RNNState[MemoryState]
    read_weights: Tensor
    write_weights: Tensor


Trace.__module__ = "tritonmem"
torch.serialization.add_safe_globals([Trace])
