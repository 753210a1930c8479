"""Which back end runs a call, and loading it on first use."""

import functools
import importlib
import importlib.util
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal, get_args

import torch

from tritonmem.checks import check_choice
from tritonmem_kernels.torch_internals import (
    are_plain,
    is_jit_tracing,
    transform_is_active,
    without_dispatch_modes,
)

Backend = Literal["auto", "triton", "numba", "reference"]
BACKENDS = get_args(Backend)
_PACKAGES = {"triton": "tritonmem_kernels.gpu", "numba": "tritonmem_kernels.cpu"}
_HAS_TRITON = importlib.util.find_spec("triton") is not None


def check_backend(backend: Any) -> Backend:
    check_choice("backend", backend, BACKENDS)
    return backend


def choose_backend(backend: Any, device: torch.device, dtype: torch.dtype) -> Backend:
    """Resolve "auto", or refuse a named back end that cannot run on these tensors."""
    if check_backend(backend) == "reference":
        return backend
    device_type = device.type
    if backend == "auto":
        if dtype == torch.float64:
            return "reference"
        if device_type == "cpu":
            return "numba"
        return "triton" if device_type == "cuda" and _HAS_TRITON else "reference"

    if dtype == torch.float64:
        raise TypeError(f"backend {backend!r} computes in float32, got float64: use 'reference'")
    if backend == "triton" and not _HAS_TRITON:
        raise RuntimeError(
            "backend 'triton' cannot run: Triton is not installed. "
            'backend="reference" runs on plain PyTorch instead.'
        )
    if device_type not in (("cpu",) if backend == "numba" else ("cuda", "cpu", "meta")):
        expected = "CPU" if backend == "numba" else "GPU"
        raise ValueError(f"backend {backend!r}: expected {expected} tensors, got device {device}")
    return backend


def needs_reference(inputs: Sequence[Any], backend: str) -> bool:
    return (
        backend == "reference"
        or transform_is_active()
        or is_jit_tracing()  # which cannot record a list of optional tensors
        or inputs[0].numel() == 0
    )


def is_direct(inputs: Sequence[Any], backend: str) -> bool:
    """Whether kernels can be called on these inputs at once, with no op for torch to trace."""
    return (
        not torch.compiler.is_compiling()
        and not needs_reference(inputs, backend)
        and are_plain(inputs)
    )


@functools.cache
def import_kernels(name: str) -> ModuleType:
    # The first use may come while tracing, which would make the module's own tensors fake for good.
    with without_dispatch_modes():
        return importlib.import_module(name)


@functools.cache
def load_kernels(backend: str) -> ModuleType:
    return import_kernels(_PACKAGES[backend])


def kernels_for(backend: str, tensor: torch.Tensor) -> ModuleType:
    """The back end's package, about to run on `tensor`."""
    if backend == "triton" and tensor.is_cpu:
        from triton import knobs

        if not knobs.runtime.interpret:
            raise ValueError(
                "backend 'triton': expected GPU tensors, or TRITON_INTERPRET=1, got device cpu"
            )
    return load_kernels(backend)
