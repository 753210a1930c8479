"""The dtype policy: compute in float32 or float64, whatever the inputs and autocast say."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from tritonmem_kernels.torch_internals import any_autocast_is_on, pytree


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    # `Tensor.to` costs a microsecond even when it has nothing to do.
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def widened(tree: Any) -> Any:
    """The pytree, with its half-precision tensors in float32."""
    halves = torch.bfloat16, torch.float16
    return pytree.tree_map_only(Tensor, lambda x: x.float() if x.dtype in halves else x, tree)


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The dtype that autocast gives on `device`, or None where it is off."""
    if not any_autocast_is_on():
        return None
    kind = device.type
    # torch 2.11 cannot compile `is_autocast_available`.
    is_available = kind in ("cpu", "cuda") or torch.amp.is_autocast_available(kind)
    is_on = is_available and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_on else None


def without_autocast(device: torch.device) -> AbstractContextManager:
    return torch.autocast(device.type, enabled=False) if autocast_dtype(device) else nullcontext()
