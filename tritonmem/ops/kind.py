"""A kind of memory, as the ops see it: by name and settings, with no module at hand."""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritonmem.ops.backends import import_kernels
from tritonmem.ops.signatures import Spec
from tritonmem.reference.memory import Named, controls, initial_views
from tritonmem.reference.rnn import masked_step
from tritonmem_kernels import record
from tritonmem_kernels.contract import Call, CallGradients
from tritonmem_kernels.description import Description


class Options(NamedTuple):
    """Of a way forward on the kernels."""

    keep: bool = False  # the record, for a backward pass
    trace: bool = False
    in_place: bool = False  # the checkpointed state, which `in_place_copy` must have made


class Kind:
    """Each back end has its kernels in `memories.NAME`.

    `step(settings, controls, state, choices) -> reads, state` is its definition, by name. Here a
    state is a list of tensors in the description's order, as ops take them.
    """

    def __init__(
        self, name: str, settings_type: type, describe: Callable[[Any], Description], step: Callable
    ) -> None:
        self.name, self.step = name, step
        self.setting_types = list(settings_type.__annotations__.values())
        self._describe = lambda settings: describe(settings_type(*settings))
        self._described = functools.lru_cache(maxsize=256)(self._describe)

    def describe(self, settings: Sequence[Any]) -> Description:
        return (self._describe if torch.compiler.is_compiling() else self._described)(settings)

    def reference_step(
        self,
        description: Description,
        interface: Tensor,
        state: Sequence[Tensor],
        mode: Tensor | None,
        choices: Named,
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the reads as `[B,R·W]`, and the new state."""

        def step(state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
            given, commands = _named(description, state), controls(description, interface)
            reads, new = self.step(description.settings, commands, given, choices)
            return reads.flatten(1), [new[name] for name in description.state]

        if mode is None:
            return step(state)
        pairs = zip(state, description.state.values(), strict=True)
        state = [x if stored.differentiable else x.detach() for x, stored in pairs]
        return masked_step(step, state, initial_views(description, len(interface), interface), mode)

    def forward_run(
        self,
        kernels: ModuleType,
        description: Description,
        state: Sequence[Tensor],
        sequences: tuple[Tensor, Tensor | None, Tensor],
        options: Options,
    ) -> tuple[Any, list[Tensor], list[Tensor]]:
        """Given the interface, the modes and the reads: the run, its final state and its record."""
        scan, given, (interface, modes, reads) = kernels.scan, _named(description, state), sequences
        kept = record.allocate(scan, description, interface, options.keep, options.trace)
        reused = description.checkpointed() if options.in_place else ()
        final = {
            name: x if name in reused else scan.new_empty(interface, x.shape, x.dtype)
            for name, x in given.items()
        }
        call = Call(description, given, interface, modes, kept, reads)
        return self._kernels(kernels).Forward(call, final), [*final.values()], record.flatten(kept)

    def backward_run(
        self,
        kernels: ModuleType,
        description: Description,
        state: Sequence[Tensor],
        sequences: tuple[Tensor, Tensor | None, Tensor],
        saved: Sequence[Tensor],
        grads: Sequence[Tensor],
        grad_interface: Tensor,
    ) -> tuple[Any, list[Tensor | None]]:
        """The run, and the state's gradient. `grads` is of the final state, then of any trace."""
        interface, modes, grad_reads = sequences
        kept = record.unflatten(saved, description)
        call = Call(description, _named(description, state), interface, modes, kept, grad_reads)
        final = _named(description, grads[: len(state)])
        gradients = CallGradients(
            {name: final[name] for name in description.differentiable()},
            dict(zip(description.traced(), grads[len(state) :], strict=False)),
            grad_interface,
        )
        run = self._kernels(kernels).Backward(call, gradients)
        return run, [run.grad_state.get(name) for name in description.state]

    def _kernels(self, backend: ModuleType) -> ModuleType:
        return import_kernels(f"{backend.__name__}.memories.{self.name}")


def state_specs(description: Description, batch_size: int) -> list[Spec]:
    return [((batch_size, *stored.shape), stored.dtype) for stored in description.state.values()]


def constants(description: Description, state: Sequence[Tensor]) -> list[Tensor]:
    """Those of a state's tensors that have no gradient. Any that follow the state are ignored."""
    pairs = zip(state, description.state.values(), strict=False)
    return [x for x, stored in pairs if not stored.differentiable]


def choices_at(description: Description, saved: Sequence[Tensor], t: int) -> Named:
    """What the kernels chose at step t, if they saved a record."""
    entries = record.unflatten(saved, description).entries if saved else {}
    return {name: x[t] for name, x in entries.items() if not x.is_floating_point()}


def traced_entries(description: Description, state: Sequence[Tensor]) -> list[Tensor]:
    """What the step that gave this state adds to a trace."""
    named = _named(description, state)
    return [
        torch.cat([named[part] for part in description.record[name].traces], 1)
        for name in description.traced()
    ]


def split_trace(description: Description, traced: Sequence[Tensor]) -> Named:
    """The traced entries as sequences `[T,B,...]` of the state's tensors."""
    found: Named = {}
    for name, entry in zip(description.traced(), traced, strict=True):
        parts = description.record[name].traces
        pieces = entry.split([description.state[part].shape[0] for part in parts], 2)
        found |= zip(parts, [x.clone() for x in pieces] if parts[1:] else [entry], strict=True)
    return found


def _named(description: Description, state: Sequence[Tensor]) -> Named:
    return dict(zip(description.state, state, strict=True))
