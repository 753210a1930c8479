"""Getting batches to a GPU without waiting for it, and finding out whether its kernels can run."""

import torch
from torch import Tensor

from examples.common.errors import ExampleError
from tritonmem import Backend, functional


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue the copy of a CPU tensor behind the GPU's work. A plain `.to` waits for that work."""
    if device.type == "cpu":
        return tensor
    # A tensor with gaps would be copied by way of a temporary one that is not pinned.
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


def require_backend(backend: Backend, device: torch.device) -> None:
    """Ask tritonmem by making a call, as only it knows where Triton can run."""
    ones = torch.ones(1, 1, 1, device=device)
    try:
        functional.circular_shift(ones, ones, backend=backend)
    except (RuntimeError, ValueError) as error:
        raise ExampleError(f"--backend {backend} cannot run on {device}: {error}") from error
