"""What torch is doing around a call: tracing it, transforming it, or deferring a tensor."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})


def is_intercepted() -> bool:
    """Whether anything traces or transforms the running code."""
    return (
        torch.compiler.is_compiling()
        or transform_is_active()
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack() > 0
    )


def is_jit_tracing() -> bool:
    return not torch.compiler.is_compiling() and torch._C._is_tracing()


def is_exporting_to_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def transform_is_active() -> bool:
    """Under `torch.func` or forward-mode AD, where an opaque op would give a silent zero."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def are_plain(tensors: Sequence[Any]) -> bool:
    """Whether kernels can read these tensors, and nothing intercepts what is done with them."""
    for x in tensors:
        if x is not None and (type(x) not in _PLAIN_TYPES or is_lazy(x)):
            return False
    return not torch._C._len_torch_dispatch_stack()


def is_lazy(tensor: Tensor | None) -> bool:
    """`z.conj().imag` is negated only by a flag, and the gradient of `sgn` has no storage."""
    return tensor is not None and (tensor.is_neg() or tensor._is_zerotensor())


def materialized(tensors: Sequence[Any]) -> Sequence[Any]:
    return [x.clone() if is_lazy(x) else x for x in tensors]
