"""Every private name of torch's that the package uses. A new torch can break only this file."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage, nn
from torch._C._dynamo.guards import TensorGuards
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.nn.modules import module as registry
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes as without_dispatch_modes

__all__ = ["FakeTensorMode", "pytree", "without_dispatch_modes"]

PLAIN_TYPES = frozenset({Tensor, nn.Parameter})

assert_on_device = torch._assert_async
below_autograd = torch._C._AutoDispatchBelowAutograd
is_batched_gradient = torch._C._functorch.is_legacy_batchedtensor
graph_is_retained = torch._C._autograd._get_current_graph_task_keep_graph


def any_autocast_is_on() -> bool:
    return torch._C._is_any_autocast_enabled()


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
        if x is not None and (type(x) not in PLAIN_TYPES or is_lazy(x)):
            return False
    return not torch._C._len_torch_dispatch_stack()


def is_lazy(tensor: Tensor | None) -> bool:
    """`z.conj().imag` is negated only by a flag, and the gradient of `sgn` has no storage."""
    return tensor is not None and (tensor.is_neg() or tensor._is_zerotensor())


def guard_for(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """`guard(*others)` tells whether they are like `tensors` in all but their numbers and address.

    It compares type, dtype, device, shape, strides, `requires_grad` and dispatch keys, with those
    that a mode or transform adds. In Python that takes longer than a small model's step.
    """
    sizes: Any = [list(x.shape) for x in tensors]
    strides: Any = [list(x.stride()) for x in tensors]
    return TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


def count_users(storage: UntypedStorage) -> int:
    """The tensors on this storage, and its Python object."""
    return torch._C._storage_Use_Count(storage._cdata)


def submodules(module: nn.Module) -> dict[str, Any]:
    """`Module.__getattr__` would take a fifth of a small step's time."""
    return module._modules


def own_parameters(module: Any) -> dict[str, Any]:
    return module._parameters


class Hooks(NamedTuple):
    """By their handles' ids."""

    before: dict[int, Callable]
    after: dict[int, Callable]
    taking_kwargs: set[int]


def has_global_hooks() -> bool:
    hooks = (
        registry._global_forward_pre_hooks
        or registry._global_forward_hooks
        or registry._global_backward_pre_hooks
        or registry._global_backward_hooks
    )
    return len(hooks) > 0  # `torch.compile` cannot take `bool` of a dictionary


def has_hooks(module: Any) -> bool:
    hooks = (
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )
    return len(hooks) > 0


def has_backward_hooks(module: Any) -> bool:
    return len(module._backward_pre_hooks or module._backward_hooks) > 0


def forward_hooks(module: nn.Module) -> Hooks:
    kwargs = {*module._forward_pre_hooks_with_kwargs, *module._forward_hooks_with_kwargs}
    return Hooks(module._forward_pre_hooks, module._forward_hooks, kwargs)


def global_forward_hooks() -> Hooks:
    kwargs = {*registry._global_forward_hooks_with_kwargs}
    return Hooks(registry._global_forward_pre_hooks, registry._global_forward_hooks, kwargs)


def backward_hooks(module: nn.Module) -> tuple[list[Callable], list[Callable]]:
    """Those after and those before its backward pass, global ones included."""
    return module._get_backward_hooks()[0], module._get_backward_pre_hooks()
