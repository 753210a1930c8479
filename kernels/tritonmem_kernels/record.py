"""What a memory's way forward keeps for its way back, and for `trace`."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from tritonmem_kernels.description import Description, Recorded

# A compiled program holds the saved tensors' shapes. Raise this when they change, so that torch
# does not take an older program from its cache on disk.
RECORD_VERSION = 2


class Record(NamedTuple):
    """Step t is at `t % len(entry)`: without a backward pass or a trace, entries are rings of two.

    An entry that is `only_traced` has no steps unless it is traced.
    """

    entries: dict[str, Tensor]  # [T,B,...]: the description's, and `controls`
    # The state before each segment but the first, as [segments − 1,B,checkpoint_size]. They are
    # kept flat, or torch.compile would treat the lengths with one checkpoint as a special case.
    checkpoints: dict[str, Tensor]
    segment_length: int


def segment_length(steps: int) -> int:
    """Steps between checkpoints. Symbolic, so that new lengths do not recompile."""
    if type(steps) is int:
        return math.isqrt(steps) + 1
    return torch.sym_int(torch.sym_sqrt(steps)) + 1


def allocate(
    scan: ModuleType, description: Description, interface: Tensor, keep: bool, trace: bool
) -> Record:
    """It also runs on fake tensors, and with `keep` must not branch on their sizes."""
    steps, batch, _ = interface.shape
    kept = steps if keep or trace else min(steps, 2)
    length = segment_length(steps) if keep else steps
    entries = {}
    for name, entry in _entries(description).items():
        new = scan.new_empty if trace and entry.traces else scan.new_buffer
        count = kept if trace or not entry.only_traced else 0
        entries[name] = new(interface, (count, batch, *entry.shape), entry.dtype)
    copies = (steps - 1) // length * batch
    checkpoints = {
        name: scan.new_buffer(interface, (copies * scan.checkpoint_size(stored.shape),))
        for name, stored in description.state.items()
        if stored.checkpointed
    }
    return Record(entries, checkpoints, length)


def flatten(record: Record) -> list[Tensor]:
    """For an op to return. What is traced comes first."""
    return [*record.entries.values(), *record.checkpoints.values()]


def unflatten(tensors: Sequence[Tensor], description: Description) -> Record:
    """Undo `flatten` for a record that was kept. Any further tensors are ignored."""
    entries = dict(zip(_entries(description), tensors, strict=False))
    checkpoints = dict(zip(description.checkpointed(), tensors[len(entries) :], strict=False))
    return Record(entries, checkpoints, segment_length(len(entries["controls"])))


def _entries(description: Description) -> dict[str, Recorded]:
    """The controls are the interface after its activations."""
    traced = {name: description.record[name] for name in description.traced()}
    return traced | description.record | {"controls": Recorded((description.interface_size(),))}
