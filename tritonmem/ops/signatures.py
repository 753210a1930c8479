"""What must be known of a tensor before a kernel is given its address.

The modules check a call's arguments. A backward pass, and an op in a compiled or exported program,
get their tensors by other ways: a hook or `Module.to` may have changed them since.
"""

from collections.abc import Sequence
from typing import Any

import torch

Spec = tuple[Sequence[int], torch.dtype]
Signature = tuple[Sequence[int], torch.dtype, torch.device] | None  # None for no tensor


def floats(*shape: int) -> Spec:
    return shape, torch.float32


def signatures(tensors: Sequence[Any]) -> tuple[Signature, ...]:
    return tuple([x if x is None else (x.shape, x.dtype, x.device) for x in tensors])


def check_signatures(name: str, found: Sequence[Signature], expected: Sequence[Signature]) -> None:
    if len(found) != len(expected):
        raise RuntimeError(f"{name}: expected {len(expected)} tensors, got {len(found)}")
    for one, wanted in zip(found, expected, strict=True):
        if one != wanted:
            raise RuntimeError(f"{name}: expected {_in_words(wanted)}, got {_in_words(one)}")


def _in_words(signature: Signature) -> str:
    if signature is None:
        return "None"
    shape, dtype, device = signature
    return f"{dtype} {list(shape)} on {device}"
