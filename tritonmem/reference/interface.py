"""The layout of a memory's interface: field after field, and head after head within a field."""

from torch import Tensor

Fields = dict[str, tuple[int, int]]  # name: (heads, numbers per head)


def field_sizes(fields: Fields) -> list[int]:
    return [heads * size for heads, size in fields.values()]


def split_interface(interface: Tensor, fields: Fields) -> dict[str, Tensor]:
    """Return each field as `[B, heads, numbers per head]`."""
    parts = interface.split(field_sizes(fields), -1)
    return {name: parts[i].unflatten(-1, shape) for i, (name, shape) in enumerate(fields.items())}
