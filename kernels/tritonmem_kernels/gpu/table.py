"""A memory's description and tensors in the forms that let kernels use them by name."""

import functools
from collections import namedtuple
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import triton.language as tl

from tritonmem_kernels.description import Description, Place, Stored


class Table(SimpleNamespace):
    """Compile-time values by name. It is no tuple, as Triton's have taken the name `values`."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class _Constant(tl.constexpr):
    """Triton 3.6 passes on only a constexpr; the interpreter needs its value's attributes on it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.value, name)


def table_of(description: Description) -> Table:
    """What kernels get as `TABLE`. Each field's `Place` is there by name, as in `TABLE.gate`."""
    places, state = description.places().items(), description.state.items()
    return _table(tuple(places), tuple(state), description.read_size())


@functools.cache
def _table(
    places: tuple[tuple[str, Place], ...], state: tuple[tuple[str, Stored], ...], read_size: int
) -> Table:
    fields = {name: _Constant(place) for name, place in places}
    return Table(
        **fields,
        fields=tuple(fields.values()),
        interface_size=places[-1][1].stop,
        read_size=read_size,
        initial=Table(**{name: stored.initial for name, stored in state}),
        first_slot=Table(**{name: stored.first_slot for name, stored in state}),
    )


def named(names: Iterable[str], tensors: Mapping[str, Any]) -> Any:
    """A named tuple, with the number 0 for a missing tensor: Triton 3.6 takes no None in one."""
    kind = _tuple_type(*names)
    return kind._make([tensors.get(name, 0) for name in kind._fields])


@functools.cache
def _tuple_type(*names: str) -> Any:
    return namedtuple("Named", names)
