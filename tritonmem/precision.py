"""The dtype policy: compute in float32 or float64, whatever the inputs and autocast say."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    # `Tensor.to` costs a microsecond even when it has nothing to do.
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The dtype that autocast gives on `device`, or None where it is off."""
    if torch._C._is_any_autocast_enabled() and torch.amp.is_autocast_available(device.type):
        return (
            torch.get_autocast_dtype(device.type)
            if torch.is_autocast_enabled(device.type)
            else None
        )
    return None


def without_autocast(device: torch.device) -> AbstractContextManager:
    return torch.autocast(device.type, enabled=False) if autocast_dtype(device) else nullcontext()
