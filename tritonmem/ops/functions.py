"""What the six functions share: checks by named axes, the dtype policy and registration."""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import TypeVar

import torch
from torch import Tensor

from tritonmem import checks
from tritonmem.ops.backends import choose_backend
from tritonmem.ops.operation import LIBRARY, Inputs, Operation, Settings
from tritonmem.ops.signatures import Spec, floats
from tritonmem.precision import cast, compute_dtype
from tritonmem.reference import functional as definitions

Function = TypeVar("Function", bound=Callable)

_AXES = {
    "N": ("slots", checks.MAX_SLOTS),
    "W": ("width", checks.MAX_WIDTH),
    "H": ("heads", 2 * checks.MAX_HEADS),
    "S": ("taps", 2 * checks.MAX_SHIFT_RANGE + 1),
}
_EPS_RANGE = (1e-12, 1e12)  # so that eps² and 1/eps³ are ordinary float32 numbers


def publish(function: Function) -> Function:
    """Also make `function` the op `torch.ops.tritonmem.NAME`."""
    stand_in = FunctionType(function.__code__, {}, None, function.__defaults__)
    stand_in.__kwdefaults__ = function.__kwdefaults__
    stand_in.__annotations__ = function.__annotations__ | {"backend": str}  # it takes no Literal
    schema = torch.library.infer_schema(stand_in, mutates_args=(), op_name=function.__name__)
    LIBRARY.impl(LIBRARY.define(schema), function, "CompositeImplicitAutograd")
    return function


class FunctionOp(Operation):
    """`arguments` and `outputs` give each tensor's axes as letters."""

    def __init__(self, name: str, arguments: dict[str, str], outputs: list[str]) -> None:
        super().__init__(name, setting_types=[float])  # eps, for those that take it
        self.arguments, self.outputs = arguments, outputs
        self.last: tuple = None, None
        self.definition = getattr(definitions, name)
        self.usage_index = list(arguments).index("usage") if "usage" in arguments else None
        sources = {
            axis: (index, position)
            for index, axes in enumerate(arguments.values())
            for position, axis in enumerate(axes)
        }
        self.output_sources = [[sources[axis] for axis in axes] for axes in outputs]

    def apply(self, tensors: Sequence[Tensor], backend: str, *eps: float) -> list[Tensor]:
        dtype, backend = self._resolve(tensors, backend, eps)
        inputs, working = list(tensors), compute_dtype(dtype)
        usage = None if self.usage_index is None else inputs.pop(self.usage_index)
        inputs = [cast(x, working) for x in inputs]
        if usage is not None and self.usage_index is not None:
            if usage.dtype == torch.float64 and working != torch.float64:
                # Rounding would make ties. Only the order matters, and ranks keep it.
                usage = usage.argsort(stable=True).argsort()
            inputs.insert(self.usage_index, cast(usage.detach(), working))
        return [cast(output, dtype) for output in self(inputs, eps, backend)]

    def _resolve(
        self, tensors: Sequence[Tensor], backend: str, eps: Sequence[float]
    ) -> tuple[torch.dtype, str]:
        """The result's dtype and the back end. A call like the last one is not checked again."""
        call = None
        if not torch.compiler.is_compiling() and all(type(x) is Tensor for x in tensors):
            call = backend, eps, [(x.shape, x.dtype, x.device) for x in tensors]
            last_call, resolved = self.last
            if call == last_call:
                return resolved
        self._check_arguments(tensors, eps)
        dtypes = [x.dtype for index, x in enumerate(tensors) if index != self.usage_index]
        dtype = functools.reduce(_promote, dtypes)
        resolved = dtype, choose_backend(backend, tensors[0].device, dtype)
        if call is not None:
            self.last = call, resolved
        return resolved

    def _check_arguments(self, tensors: Sequence[Tensor], eps: Sequence[float]) -> None:
        sizes: dict[str, int] = {}
        device = getattr(tensors[0], "device", None)
        for (name, axes), tensor in zip(self.arguments.items(), tensors, strict=True):
            shape = [sizes.get(axis, axis) for axis in axes]
            checks.check_tensor(name, tensor, shape, device=device)
            for axis, size in zip(axes, tensor.shape, strict=True):
                if axis not in sizes and axis in _AXES:
                    meaning, most = _AXES[axis]
                    if not 1 <= size <= most:
                        raise ValueError(f"{name}: expected {meaning} of 1 to {most}, got {size}")
                sizes[axis] = size
        if "S" in sizes and sizes["S"] % 2 == 0:
            raise ValueError(f"shift: expected an odd number of taps, got {sizes['S']}")
        if self.usage_index is not None and sizes["H"] > sizes["N"]:
            raise ValueError(
                f"read_weights: expected no more heads than the {sizes['N']} slots, "
                f"got {sizes['H']}"
            )
        for value in eps:
            if not isinstance(value, int | float) or not _EPS_RANGE[0] <= value <= _EPS_RANGE[1]:
                raise ValueError(
                    f"eps: expected {_EPS_RANGE[0]} to {_EPS_RANGE[1]:g}, got {value!r}"
                )

    def reference(
        self, inputs: Inputs, settings: Settings, saved: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        result = self.definition(*inputs, *settings)
        return result if isinstance(result, tuple) else (result,)

    def plan_forward(
        self, inputs: Inputs, kernels: ModuleType, settings: Settings, keep: bool, in_place: bool
    ) -> list[Tensor]:
        return list(getattr(kernels, self.name)(*inputs, *map(float, settings)))

    def plan_backward(
        self,
        kernels: ModuleType,
        inputs: Inputs,
        settings: Settings,
        saved: Sequence[Tensor],
        grads: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        kernel = getattr(kernels, self.name + "_backward")
        found: list[Tensor | None] = list(kernel(*grads, *inputs, *map(float, settings)))
        if self.usage_index is not None:
            found.insert(self.usage_index, None)
        return found

    def input_specs(self, inputs: Inputs, settings: Settings) -> list[Spec | None]:
        self._check_arguments(inputs, settings)
        return [floats(*x.shape) for x in inputs]

    def output_specs(self, inputs: Inputs, settings: Settings) -> list[Spec]:
        return [
            floats(*[inputs[i].shape[axis] for i, axis in axes]) for axes in self.output_sources
        ]

    def count_outputs(self, inputs: Inputs, settings: Settings) -> int:
        return len(self.outputs)


def _promote(first: torch.dtype, second: torch.dtype) -> torch.dtype:
    return first if first == second else torch.promote_types(first, second)
