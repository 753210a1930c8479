"""A memory that has kernels. All of it follows from its `Kind`."""

from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from tritonmem.checks import FLOAT_DTYPES, check_count, check_tensor
from tritonmem.memory.base import Memory
from tritonmem.ops.backends import Backend, check_backend, choose_backend
from tritonmem.ops.kind import Kind
from tritonmem.ops.modes import reset_modes
from tritonmem.ops.step import StepOp
from tritonmem.precision import cast, compute_dtype, widened
from tritonmem.reference.memory import initial_views, stored_dtype
from tritonmem.reference.rnn import where_rows
from tritonmem.scan.op import ScanOp
from tritonmem.state import State
from tritonmem_kernels.description import Description
from tritonmem_kernels.torch_internals import pytree

FusedState = TypeVar("FusedState", bound=State)


def setting(name: str) -> Any:
    """A read-only attribute: the sizes of a model's layers derive from the settings."""
    return property(lambda memory: getattr(memory.settings, name))


def as_start(state: Any) -> Any:
    """What `initial_state` gave, widened. They are views, which no step in place overwrites."""
    return pytree.tree_map_only(Tensor, lambda x: x.view_as(x), widened(state))


class FusedMemory(Memory[FusedState]):
    """A subclass that sets `kind` and `state_type` gets its ops, and its name in `by_name`."""

    by_name: ClassVar[dict[str, Any]] = {}
    kind: ClassVar[Kind]
    state_type: ClassVar[type]
    step_op: ClassVar[StepOp]
    scan_op: ClassVar[ScanOp]
    trace_op: ClassVar[ScanOp]

    slots: int = setting("slots")
    width: int = setting("width")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "kind" in vars(cls):
            FusedMemory.by_name[cls.kind.name] = cls
            cls.step_op = StepOp(cls.kind)
            cls.scan_op, cls.trace_op = ScanOp(cls.kind), ScanOp(cls.kind, trace=True)

    def __init__(self, settings: Any, backend: Backend) -> None:
        description = self.kind.describe(settings)
        super().__init__(description.interface_size(), description.read_shape)
        self.settings, self.backend = settings, check_backend(backend)

    @property
    def description(self) -> Description:
        return self.kind.describe(self.settings)

    def initial_state(
        self,
        batch_size: int,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> FusedState:
        """The state before any step, and after a reset: float32, or float64 if `dtype` is."""
        batch_size = check_count("batch_size", batch_size, least=0)
        dtype = dtype or torch.get_default_dtype()
        if dtype not in FLOAT_DTYPES:
            raise TypeError(f"dtype: expected a floating dtype, got {dtype}")
        like = torch.empty((), device=device, dtype=compute_dtype(dtype))
        views = initial_views(self.description, batch_size, like)
        return self.state_type(*(x.clone(memory_format=torch.contiguous_format) for x in views))

    def initial_bias(self) -> Tensor:
        fields = self.description.fields.values()
        return torch.cat([torch.full((field.heads * field.size,), field.bias) for field in fields])

    def forward(
        self, interface: Tensor, state: FusedState | None = None, *, reset: Tensor | None = None
    ) -> tuple[Tensor, FusedState]:
        """Take one step: `interface [B,interface_size]` → reads `[B,R,W]` and the new state.

        Rows where the boolean `reset [B]` is set start from the initial state.
        """
        check_tensor("interface", interface, ("B", self.interface_size))
        batch_size, device = interface.shape[0], interface.device
        backend = choose_backend(self.backend, device, interface.dtype)
        working = cast(interface, compute_dtype(interface.dtype))
        mode = reset_modes(reset, (batch_size,), device)
        if state is None:
            tensors = self.starting_tensors(batch_size, working)
        else:
            tensors = self.unpack_state("state", state, batch_size, working)
        if reset is not None and self.overrides_initial_state():
            initial = self.starting_tensors(batch_size, working)
            tensors, mode = where_rows(reset, initial, tensors), None
        reads, *tensors = self.step_op([working, mode, *tensors], self.settings, backend)
        reads = reads.view(batch_size, *self.read_shape)
        return cast(reads, interface.dtype), self.state_type(*tensors)

    def overrides_initial_state(self) -> bool:
        """The kernels know only the description's."""
        is_stock = type(self).initial_state is FusedMemory.initial_state
        return not is_stock or "initial_state" in self.__dict__

    def starting_tensors(self, batch_size: int, like: Tensor) -> list[Tensor]:
        """The initial state's, with the dtype and device of `like`. They may be views."""
        if not self.overrides_initial_state():
            return initial_views(self.description, batch_size, like)
        state = as_start(self.initial_state(batch_size, like.device, like.dtype))
        return self.unpack_state(f"memory.initial_state({batch_size})", state, batch_size, like)

    def unpack_state(self, name: str, state: Any, batch_size: int, like: Tensor) -> list[Tensor]:
        """Check that `state` is this memory's and goes with `like`, and return its tensors."""
        if not isinstance(state, self.state_type):
            raise TypeError(
                f"{name}: expected {self.state_type.__name__}, got {type(state).__name__}"
            )
        tensors, floats, device, described = [], like.dtype, like.device, self.description.state
        if type(state) is not self.state_type and len(vars(state)) != len(described):
            raise TypeError(
                f"{name}: expected only the fields {', '.join(described)}, got "
                f"{', '.join(vars(state))}. To keep more, wrap this in a Memory of your own."
            )
        for field, stored in described.items():
            tensors.append(getattr(state, field))
            shape, dtypes = (batch_size, *stored.shape), (stored_dtype(stored, floats),)
            check_tensor(f"{name}.{field}", tensors[-1], shape, dtypes, device)
        return tensors

    def extra_repr(self) -> str:
        options = {**self.settings._asdict(), "backend": self.backend}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())
