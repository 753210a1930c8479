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
from torch._subclasses import FakeTensorMode

from tritonmem.backends import choose_backend, kernels_for, load_kernels
from tritonmem.interception import (
    are_plain,
    is_exporting_to_onnx,
    is_jit_tracing,
    materialized,
    transform_is_active,
)
from tritonmem.precision import without_autocast
from tritonmem.signatures import Signature, check_signatures, signatures

LIBRARY = torch.library.Library("tritonmem", "DEF")

# Tensors and Nones; the first is a float32 tensor. Any, as each operation knows which is which.
Inputs = Sequence[Any]
Settings = Sequence[Any]

_SAVED = "a tensor saved for the backward pass"
_GRADIENT = "an output's gradient"


class Operation(ABC):
    modes_index: int | None = None  # the one input that is int8

    def __init__(self, name: str, setting_types: Sequence[type]) -> None:
        self.name, self.setting_types = name, setting_types
        # The ops take every setting as a float: `torch.export` cannot save a list of mixed types.
        common = "Tensor?[] inputs, float[] settings, str backend"
        self._composite_op = self._define(
            f"_{name}({common})", self._differentiable, "CompositeImplicitAutograd"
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
    def forward(
        self, kernels: ModuleType, inputs: Inputs, settings: Settings, keep: bool
    ) -> list[Tensor]:
        """The outputs, then, if `keep`, what `backward` needs besides the inputs."""

    @abstractmethod
    def backward(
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
    def input_shapes(self, inputs: Inputs, settings: Settings) -> list[Sequence[int] | None]:
        """The shapes that would fit the settings and each other; None where no tensor belongs."""

    @abstractmethod
    def output_shapes(self, inputs: Inputs, settings: Settings) -> list[Sequence[int]]: ...

    def count_outputs(self, inputs: Inputs, settings: Settings) -> int:
        return len(self.output_shapes(inputs, settings))

    def allocate_saved(
        self, kernels: ModuleType, inputs: Inputs, settings: Settings
    ) -> list[Tensor]:
        """Empty tensors like those that `forward` keeps."""
        return []

    def constant_outputs(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The outputs that have no gradient."""
        return ()

    def __call__(self, inputs: Inputs, settings: Settings, backend: str) -> Sequence[Tensor]:
        if _needs_reference(inputs, backend):
            return self._run_reference(inputs, settings)
        if torch.compiler.is_compiling() or not are_plain(inputs):
            return self._composite_op(list(inputs), [float(x) for x in settings], backend)
        return self._on_kernels(inputs, settings, backend, direct=True)

    @staticmethod
    def _define(schema: str, function: Any, key: str = "CompositeExplicitAutograd") -> Any:
        name = LIBRARY.define(f"{schema} -> Tensor[]")
        LIBRARY.impl(name, function, key)
        return getattr(torch.ops.tritonmem, name).default

    def _typed(self, settings: Settings) -> Settings:
        return tuple([kind(x) for kind, x in zip(self.setting_types, settings, strict=False)])

    def _differentiable(self, inputs: Inputs, settings: Settings, backend: str) -> list[Tensor]:
        settings = self._typed(settings)
        if _needs_reference(inputs, backend) or is_exporting_to_onnx():
            return list(self._run_reference(inputs, settings))
        return list(self._on_kernels(inputs, settings, backend, direct=False))

    def _on_kernels(
        self, inputs: Inputs, settings: Settings, backend: str, direct: bool
    ) -> Sequence[Tensor]:
        forward = self._run_forward if direct else self._forward_op
        if _needs_gradient(inputs):
            return _Node.apply((self, forward, settings, backend), *inputs)
        return forward(inputs, settings, backend, False)

    def _forward_with_autograd(
        self, inputs: Inputs, settings: Settings, backend: str, keep: bool
    ) -> list[Tensor]:
        """A decomposed graph calls the forward op itself, and would lose its gradient silently."""
        outputs = []
        if _needs_gradient(inputs) or transform_is_active():
            outputs = self._differentiable(inputs, settings, backend)
            if not keep:
                return outputs
        with torch._C._AutoDispatchBelowAutograd():
            return outputs + self._forward_op(inputs, settings, backend, keep)[len(outputs) :]

    def _dispatched_forward(
        self, inputs: Inputs, settings: Settings, backend: str, keep: bool
    ) -> list[Tensor]:
        settings = self._typed(settings)
        _check_inputs(self, signatures(inputs), settings, backend)
        return self._run_forward(materialized(inputs), settings, backend, keep)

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
        check_signatures(_SAVED, signatures(saved), kept)
        check_signatures(_GRADIENT, signatures(grads), outputs)
        inputs, saved, grads = map(materialized, (inputs, saved, grads))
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
        found = self.backward(
            kernels_for(backend, inputs[0]), inputs, settings, saved, grads, needed
        )
        return [
            # An input that reaches no differentiable output has a gradient of zero.
            x.new_zeros(x.shape) if grad is None else grad
            for x, grad, wanted in zip(inputs, found, needed, strict=True)
            if wanted
        ]

    def _fake_forward(
        self, inputs: Inputs, settings: Settings, backend: str, keep: bool
    ) -> list[Tensor]:
        settings = self._typed(settings)
        outputs = [inputs[0].new_empty(shape) for shape in self.output_shapes(inputs, settings)]
        saved = self.allocate_saved(load_kernels(backend), inputs, settings) if keep else []
        return outputs + saved

    @staticmethod
    def _fake_backward(inputs: Inputs, *arguments: Any) -> list[Tensor]:
        needed = arguments[-1]
        return [x.new_empty(x.shape) for x, wanted in zip(inputs, needed, strict=True) if wanted]

    def _reference_backward(
        self,
        inputs: Inputs,
        settings: Settings,
        saved: Sequence[Tensor],
        grads: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        """A backward pass that can itself be differentiated or transformed."""
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad(), without_autocast(inputs[0].device):
            # Fresh views, or an input that derives from another would be counted twice.
            inputs = [x if x is None else x.view_as(x) for x in inputs]
            pairs = zip(self.reference(inputs, settings, saved), grads, strict=True)
            reached = [pair for pair in pairs if pair[0].requires_grad]
            wanted = [x for x, is_needed in zip(inputs, needed, strict=True) if is_needed]
            if not reached:  # only `usage` asked for a gradient
                return [None] * len(wanted)
            outputs, grads = zip(*reached, strict=True)
            return torch.autograd.grad(
                outputs, wanted, grads, create_graph=create_graph, allow_unused=True
            )


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        operation, forward, settings, backend = ctx.call = call
        results = forward(inputs, settings, backend, True)
        count = operation.count_outputs(inputs, settings)
        outputs, tensors = results[:count], (*inputs, *results[count:])
        ctx.save_for_backward(*tensors)
        ctx.signatures = signatures((*tensors, *outputs))
        ctx.mark_non_differentiable(*operation.constant_outputs(outputs))
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        operation, forward, settings, backend = ctx.call
        needed, tensors = ctx.needs_input_grad[1:], ctx.saved_tensors
        count, expected = len(tensors), ctx.signatures
        inputs, saved = tensors[: len(needed)], tensors[len(needed) :]
        grads: Inputs = given
        if any(grad is None for grad in given):
            # An unused memory's gradient must not cost a memory of zeros.
            zero = inputs[0].new_zeros(())
            pairs = zip(given, expected[count:], strict=True)
            grads = [zero.expand(like[0]) if grad is None else grad for grad, like in pairs]
        everything = (*tensors, *grads)
        if (now := signatures(everything)) != expected:
            check_signatures(_SAVED, now[:count], expected[:count])
            check_signatures(_GRADIENT, now[count:], expected[count:])
        batched = any(map(torch._C._functorch.is_legacy_batchedtensor, grads))
        if torch.is_grad_enabled() or batched or transform_is_active():
            found = operation._reference_backward(inputs, settings, saved, grads, needed)
        else:
            direct = forward is not operation._forward_op and are_plain(everything)
            backward = operation._run_backward if direct else operation._backward_op
            found = backward(inputs, settings, backend, saved, grads, needed)
        remaining = iter(found)
        return None, *(next(remaining) if wanted else None for wanted in needed)


def _needs_gradient(inputs: Inputs) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)


def _needs_reference(inputs: Inputs, backend: str) -> bool:
    return (
        backend == "reference"
        or transform_is_active()
        or is_jit_tracing()  # which cannot record a list of optional tensors
        or inputs[0].numel() == 0
    )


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
    expected = [
        None
        if shape is None
        else (shape, torch.int8 if i == operation.modes_index else torch.float32, device)
        for i, shape in enumerate(operation.input_shapes(stand_ins, settings))
    ]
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
    return results[:count], results[count:]
