"""Turns a pair of kernels and their reference into a differentiable `torch.library` op.

An operation NAME becomes three private ops:

    _NAME            composite: picks the reference or the kernels, and builds the autograd node
    _NAME_forward    opaque to tracing
    _NAME_backward   opaque to tracing

Plain eager calls skip the dispatcher, which would cost more than a small kernel does.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from tritonmem.ops.backends import choose_backend, kernels_for, load_kernels, needs_reference
from tritonmem.ops.gradients import (
    GRADIENT,
    SAVED,
    differentiate,
    needs_gradient,
    needs_reference_backward,
    with_zeros,
)
from tritonmem.ops.signatures import Signature, Spec, check_signatures, signatures
from tritonmem.precision import without_autocast
from tritonmem_kernels.record import RECORD_VERSION
from tritonmem_kernels.torch_internals import (
    FakeTensorMode,
    are_plain,
    below_autograd,
    is_exporting_to_onnx,
    is_lazy,
    transform_is_active,
)

LIBRARY = torch.library.Library("tritonmem", "DEF")

# Tensors and Nones; the first is a float32 tensor. Any, as each operation knows which is which.
Inputs = Sequence[Any]
Settings = Sequence[Any]


class Operation(ABC):
    def __init__(self, name: str, setting_types: Sequence[type]) -> None:
        self.name, self.setting_types = name, setting_types
        # The ops take every setting as a float: `torch.export` cannot save a list of mixed types.
        common = "Tensor?[] inputs, float[] settings, str backend"
        self._composite_op = self._define(
            f"_{name}({common}, int record_version=1)",
            self._differentiable,
            "CompositeImplicitAutograd",
        )
        self._forward_op = self._define(
            f"_{name}_forward({common}, bool keep)", self._dispatched_forward
        )
        self._backward_op = self._define(
            f"_{name}_backward({common}, Tensor[] saved, Tensor[] grads, bool[] needed)",
            self._dispatched_backward,
        )
        LIBRARY.impl(self._forward_op, self._forward_with_autograd, "Autograd")
        torch.library.register_fake(self._forward_op, self._fake_forward, lib=LIBRARY)
        torch.library.register_fake(self._backward_op, self._fake_backward, lib=LIBRARY)

    @abstractmethod
    def reference(
        self, inputs: Inputs, settings: Settings, saved: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        """The outputs. Given what the kernels `saved`, it repeats their discrete choices."""

    @abstractmethod
    def plan_forward(
        self, inputs: Inputs, kernels: ModuleType, settings: Settings, keep: bool, in_place: bool
    ) -> list[Tensor]:
        """The outputs, then, if `keep`, what else the backward pass needs besides the inputs."""

    @abstractmethod
    def plan_backward(
        self,
        kernels: ModuleType,
        inputs: Inputs,
        settings: Settings,
        saved: Sequence[Tensor],
        grads: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        """A contiguous gradient for at least each input that is `needed`."""

    @abstractmethod
    def input_specs(self, inputs: Inputs, settings: Settings) -> list[Spec | None]:
        """What would fit the settings and each other; None where no tensor belongs."""

    @abstractmethod
    def output_specs(self, inputs: Inputs, settings: Settings) -> list[Spec]: ...

    @abstractmethod
    def count_outputs(self, inputs: Inputs, settings: Settings) -> int: ...

    def count_saved_outputs(self, settings: Settings) -> int:
        """How many of the last outputs are also the first of what is saved."""
        return 0

    def allocate_saved(
        self, kernels: ModuleType, inputs: Inputs, settings: Settings
    ) -> list[Tensor]:
        """Empty tensors like those that are kept after the outputs."""
        return []

    def constant_outputs(self, outputs: Sequence[Tensor], settings: Settings) -> Sequence[Tensor]:
        """The outputs that have no gradient."""
        return ()

    def __call__(self, inputs: Inputs, settings: Settings, backend: str) -> Sequence[Tensor]:
        if needs_reference(inputs, backend):
            return self._run_reference(inputs, settings)
        if torch.compiler.is_compiling() or not are_plain(inputs):
            return self._composite_op(
                list(inputs), [float(x) for x in settings], backend, RECORD_VERSION
            )
        return self._on_kernels(inputs, settings, backend, direct=True)

    def forward(
        self, kernels: ModuleType, inputs: Inputs, settings: Settings, keep: bool
    ) -> list[Tensor]:
        return kernels.run(self.plan_forward, inputs, kernels, settings, keep, False)

    def in_place(self, inputs: Inputs, settings: Settings, backend: str) -> list[Tensor]:
        """A direct call without gradients, which overwrites a memory's checkpointed tensors."""
        kernels = kernels_for(backend, inputs[0])
        return kernels.run(self.plan_forward, inputs, kernels, settings, False, True)

    @staticmethod
    def _define(schema: str, function: Any, key: str = "CompositeExplicitAutograd") -> Any:
        name = LIBRARY.define(f"{schema} -> Tensor[]")
        LIBRARY.impl(name, function, key)
        return getattr(torch.ops.tritonmem, name).default

    def _typed(self, settings: Settings) -> Settings:
        return tuple([kind(x) for kind, x in zip(self.setting_types, settings, strict=False)])

    def _differentiable(
        self, inputs: Inputs, settings: Settings, backend: str, record_version: int = 1
    ) -> list[Tensor]:
        settings = self._typed(settings)
        if needs_reference(inputs, backend) or is_exporting_to_onnx():
            return list(self._run_reference(inputs, settings))
        return list(self._on_kernels(inputs, settings, backend, direct=False))

    def _on_kernels(
        self, inputs: Inputs, settings: Settings, backend: str, direct: bool
    ) -> Sequence[Tensor]:
        forward = self._run_forward if direct else self._forward_op
        if needs_gradient(inputs):
            return _Node.apply((self, forward, settings, backend), *inputs)
        return forward(inputs, settings, backend, False)

    def _forward_with_autograd(
        self, inputs: Inputs, settings: Settings, backend: str, keep: bool
    ) -> list[Tensor]:
        """A decomposed graph calls the forward op itself, and would lose its gradient silently."""
        outputs = []
        if needs_gradient(inputs) or transform_is_active():
            outputs = self._differentiable(inputs, settings, backend)
            if not keep:
                return outputs
        with below_autograd():
            return outputs + self._forward_op(inputs, settings, backend, keep)[len(outputs) :]

    def _dispatched_forward(
        self, inputs: Inputs, settings: Settings, backend: str, keep: bool
    ) -> list[Tensor]:
        settings = self._typed(settings)
        _check_inputs(self, signatures(inputs), settings, backend)
        return self._run_forward(_materialized(inputs), settings, backend, keep)

    def _dispatched_backward(
        self,
        inputs: Inputs,
        settings: Settings,
        backend: str,
        saved: Sequence[Tensor],
        grads: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> list[Tensor]:
        settings = self._typed(settings)
        outputs, kept = _expected_results(self, signatures(inputs), settings, backend)
        check_signatures(SAVED, signatures(saved), kept)
        check_signatures(GRADIENT, signatures(grads), outputs)
        inputs, saved, grads = map(_materialized, (inputs, saved, grads))
        return self._run_backward(inputs, settings, backend, saved, grads, needed)

    def _run_reference(
        self, inputs: Inputs, settings: Settings, saved: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        with without_autocast(inputs[0].device):
            return self.reference(inputs, settings, saved)

    def _run_forward(
        self, inputs: Inputs, settings: Settings, backend: str, keep: bool
    ) -> list[Tensor]:
        return self.forward(kernels_for(backend, inputs[0]), inputs, settings, keep)

    def _run_backward(
        self,
        inputs: Inputs,
        settings: Settings,
        backend: str,
        saved: Sequence[Tensor],
        grads: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> list[Tensor]:
        saved = [x.contiguous() for x in saved]  # as they were, before any hook
        kernels, tensors = kernels_for(backend, inputs[0]), [*inputs, *saved, *grads]
        found = kernels.run(self._plan_backward, tensors, kernels, settings, len(saved), (*needed,))
        return [
            # An input that reaches no differentiable output has a gradient of zero.
            x.new_zeros(x.shape) if grad is None else grad
            for x, grad, wanted in zip(inputs, found, needed, strict=True)
            if wanted
        ]

    def _plan_backward(
        self, tensors: Inputs, kernels: ModuleType, settings: Settings, saved: int, needed: tuple
    ) -> Sequence[Tensor | None]:
        inputs, rest = tensors[: len(needed)], tensors[len(needed) :]
        found = self.plan_backward(kernels, inputs, settings, rest[:saved], rest[saved:], needed)
        return [grad if wanted else None for grad, wanted in zip(found, needed, strict=True)]

    def _fake_forward(
        self, inputs: Inputs, settings: Settings, backend: str, keep: bool
    ) -> list[Tensor]:
        settings = self._typed(settings)
        specs = self.output_specs(inputs, settings)
        outputs = [inputs[0].new_empty(shape, dtype=dtype) for shape, dtype in specs]
        saved = self.allocate_saved(load_kernels(backend), inputs, settings) if keep else []
        return outputs + saved

    @staticmethod
    def _fake_backward(inputs: Inputs, *arguments: Any) -> list[Tensor]:
        needed = arguments[-1]
        return [x.new_empty(x.shape) for x, wanted in zip(inputs, needed, strict=True) if wanted]


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        operation, forward, settings, backend = ctx.call = call
        results = forward(inputs, settings, backend, True)
        count = operation.count_outputs(inputs, settings)
        first_saved = count - operation.count_saved_outputs(settings)
        outputs, tensors = results[:count], (*inputs, *results[first_saved:])
        ctx.save_for_backward(*tensors)
        ctx.signatures = signatures((*tensors, *outputs))
        ctx.mark_non_differentiable(*operation.constant_outputs(outputs, settings))
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        operation, forward, settings, backend = ctx.call
        needed, tensors = ctx.needs_input_grad[1:], ctx.saved_tensors
        count, expected = len(tensors), ctx.signatures
        inputs, saved = tensors[: len(needed)], tensors[len(needed) :]
        grads = with_zeros(given, expected[count:])
        everything = (*tensors, *grads)
        if (now := signatures(everything)) != expected:
            check_signatures(SAVED, now[:count], expected[:count])
            check_signatures(GRADIENT, now[count:], expected[count:])
        if needs_reference_backward(grads):
            reference = functools.partial(operation.reference, settings=settings, saved=saved)
            found = differentiate(reference, inputs, grads, needed)
        else:
            direct = forward is not operation._forward_op and are_plain(everything)
            backward = operation._run_backward if direct else operation._backward_op
            found = backward(inputs, settings, backend, saved, grads, needed)
        remaining = iter(found)
        return None, *(next(remaining) if wanted else None for wanted in needed)


def _materialized(tensors: Inputs) -> Inputs:
    return [x.clone() if is_lazy(x) else x for x in tensors]


@functools.lru_cache(maxsize=1024)
def _check_inputs(
    operation: Operation, given: tuple[Any, ...], settings: Settings, backend: str
) -> None:
    """A traced program runs without the modules' checks, and checks only its arguments' shapes."""
    shape, dtype, device = given[0]
    choose_backend(backend, device, dtype)
    if 0 in shape:
        raise ValueError(f"input: expected no empty axis when traced, got {list(shape)}")
    stand_ins = [x and torch.empty(x[0], device="meta") for x in given]
    expected = [spec and (*spec, device) for spec in operation.input_specs(stand_ins, settings)]
    check_signatures(f"an input of {operation.name}", given, expected)


@functools.lru_cache(maxsize=1024)
def _expected_results(
    operation: Operation, given: tuple[Any, ...], settings: Settings, backend: str
) -> tuple[Sequence[Signature], Sequence[Signature]]:
    """The outputs of a forward pass on such inputs, and what it saves."""
    _check_inputs(operation, given, settings, backend)
    with FakeTensorMode():
        inputs = [x and torch.empty(x[0], dtype=x[1], device=x[2]) for x in given]
        results = signatures(operation._fake_forward(inputs, settings, backend, True))
    count = operation.count_outputs(inputs, settings)
    return results[:count], results[count - operation.count_saved_outputs(settings) :]
