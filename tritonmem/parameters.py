"""Parameters as torch's wrappers leave them: reparametrized, or sharded by FSDP."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from tritonmem_kernels.torch_internals import own_parameters


def leading_weight(module: nn.Module, name: str) -> Tensor | None:
    """A tensor with the dtype and device of the weight `name`, or None if there is none.

    The attribute itself comes last: pruning and the older `weight_norm` leave there what they
    computed in the last call, before any `to`.
    """
    weight = own_parameters(module).get(name)
    if weight is not None:
        return weight
    candidates = chain(module.parameters(), [getattr(module, name, None)])
    return next((x for x in candidates if isinstance(x, Tensor) and x.is_floating_point()), None)


def is_sharded(tensor: Any) -> bool:
    """Whether it is a DTensor, whose module is slow to import."""
    return hasattr(tensor, "device_mesh")


def unsharded(tensor: Any) -> Any:
    """`weight.new_zeros` is a DTensor if the weight is. Gather it, unless it is being learned."""
    return tensor.full_tensor() if is_sharded(tensor) and not tensor.requires_grad else tensor


@torch.no_grad()
def assign(parameter: Any, values: Tensor) -> None:
    if is_sharded(parameter):
        from torch.distributed.tensor import distribute_tensor

        mesh, placements = parameter.device_mesh, parameter.placements
        values = distribute_tensor(values, mesh, placements, src_data_rank=None)
    parameter.copy_(values)
