"""A kind of memory, as the ops see it: by name and settings, with no module at hand."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from torch import Tensor

from tritonmem.backends import import_kernels
from tritonmem.reference.interface import field_sizes
from tritonmem.reference.rnn import masked_step


class Kind:
    """`definition` is its module in `reference`; the back ends' modules have the same `name`.

    `constants` counts the state's last tensors, which have no gradient.
    """

    def __init__(
        self, name: str, settings_type: type, definition: ModuleType, constants: int = 0
    ) -> None:
        self.name, self.settings_type = name, settings_type
        self.definition, self.constants = definition, constants
        self.setting_types = list(settings_type.__annotations__.values())

    def kernels(self, backend: ModuleType) -> ModuleType:
        return import_kernels(f"{backend.__name__}.{self.name}")

    def interface_size(self, settings: Any) -> int:
        return sum(field_sizes(self.definition.fields(settings)))

    def state_shapes(self, settings: Any, batch_size: int) -> list[tuple[int, ...]]:
        return [(batch_size, *shape) for shape in self.definition.state_shapes(settings).values()]

    def read_shape(self, settings: Any) -> tuple[int, int]:
        return self.definition.state_shapes(settings)["read_weights"][0], settings.width

    def differentiable(self, state: Sequence[Tensor]) -> Sequence[Tensor]:
        return state[: len(state) - self.constants]

    def constant(self, state: Sequence[Tensor]) -> Sequence[Tensor]:
        return state[len(state) - self.constants :]

    def initial_views(self, settings: Any, batch_size: int, like: Tensor) -> list[Tensor]:
        """The initial state as broadcast views, which take no room."""
        values = self.definition.initial_values(settings, like)
        shapes = self.state_shapes(settings, batch_size)
        return [x.expand(*shape) for x, shape in zip(values, shapes, strict=True)]

    def reference_step(
        self,
        settings: Any,
        interface: Tensor,
        state: Sequence[Tensor],
        mode: Tensor | None,
        choices: Tensor | None,
    ) -> Sequence[Tensor]:
        """Return the reads as `[B,R·W]`, then the new state."""

        def step(state: Sequence[Tensor]) -> Sequence[Tensor]:
            reads, *new_state = self.definition.step(settings, interface, state, choices)
            return [reads.flatten(1), *new_state]

        if mode is None:
            return step(state)
        initial = self.initial_views(settings, interface.shape[0], interface)
        state = [*self.differentiable(state), *(x.detach() for x in self.constant(state))]
        return masked_step(step, state, initial, mode)
