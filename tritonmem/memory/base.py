"""What every memory module does."""

from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from tritonmem.backends import check_backend, choose_backend
from tritonmem.checks import FLOAT_DTYPES, check_count, check_tensor
from tritonmem.memory.kind import Kind
from tritonmem.memory.step_op import StepOp
from tritonmem.modes import reset_modes
from tritonmem.precision import cast, compute_dtype
from tritonmem.scan.op import ScanOp
from tritonmem.state import State

MemoryState = TypeVar("MemoryState", bound=State)


def setting(name: str) -> Any:
    """A read-only attribute: the sizes of a model's layers derive from the settings."""
    return property(lambda memory: getattr(memory.settings, name))


class Memory(nn.Module, Generic[MemoryState]):
    """A memory with no parameters. Its state starts with `contents` and `read_weights`.

    Attributes:
        interface_size: how many numbers a step takes.
        read_size: `R·W`, how many numbers a step reads.
    """

    by_name: ClassVar[dict[str, type["Memory"]]] = {}
    kind: ClassVar[Kind]
    state_type: ClassVar[type]
    step_op: ClassVar[StepOp]
    scan_op: ClassVar[ScanOp]
    field_biases: ClassVar[dict[str, float]] = {}

    slots: int = setting("slots")
    width: int = setting("width")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "kind" in vars(cls):
            Memory.by_name[cls.kind.name] = cls
            cls.step_op, cls.scan_op = StepOp(cls.kind), ScanOp(cls.kind)

    def __init__(self, settings: Any, backend: str) -> None:
        super().__init__()
        self.settings = settings
        self.backend = check_backend(backend)
        self.state_shapes = self.kind.definition.state_shapes(settings)
        self.interface_size = self.kind.interface_size(settings)
        self.read_shape = self.kind.read_shape(settings)
        self.read_size = self.read_shape[0] * self.read_shape[1]

    def initial_state(
        self,
        batch_size: int,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> MemoryState:
        """The state before any step: float32, or float64 if `dtype` is."""
        batch_size = check_count("batch_size", batch_size, least=0)
        dtype = dtype or torch.get_default_dtype()
        if dtype not in FLOAT_DTYPES:
            raise TypeError(f"dtype: expected a floating dtype, got {dtype}")
        like = torch.empty((), device=device, dtype=compute_dtype(dtype))
        views = self.kind.initial_views(self.settings, batch_size, like)
        return self.state_type(*(x.clone(memory_format=torch.contiguous_format) for x in views))

    def initial_bias(self) -> Tensor:
        """`[interface_size]`: the bias to start the layer that produces the interface with."""
        fields = self.kind.definition.fields(self.settings)
        return torch.cat(
            [
                torch.full((heads * size,), self.field_biases.get(name, 0.0))
                for name, (heads, size) in fields.items()
            ]
        )

    def forward(
        self, interface: Tensor, state: MemoryState | None = None, *, reset: Tensor | None = None
    ) -> tuple[Tensor, MemoryState]:
        """Take one step: `interface [B,interface_size]` → reads `[B,R,W]` and the new state.

        Rows where the boolean `reset [B]` is set start from the initial state.
        """
        check_tensor("interface", interface, ("B", self.interface_size))
        batch_size, device = interface.shape[0], interface.device
        backend = choose_backend(self.backend, device, interface.dtype)
        working = cast(interface, compute_dtype(interface.dtype))
        if state is None:
            tensors = self.kind.initial_views(self.settings, batch_size, working)
        else:
            tensors = self.unpack_state("state", state, batch_size, working.dtype, device)
        mode = reset_modes(reset, (batch_size,), device)
        reads, *tensors = self.step_op([working, mode, *tensors], self.settings, backend)
        reads = reads.view(batch_size, *self.read_shape)
        return cast(reads, interface.dtype), self.state_type(*tensors)

    def unpack_state(
        self, name: str, state: Any, batch_size: int, dtype: torch.dtype, device: torch.device
    ) -> list[Tensor]:
        """Check that `state` is this memory's, and return its tensors."""
        if not isinstance(state, self.state_type):
            raise TypeError(
                f"{name}: expected {self.state_type.__name__}, got {type(state).__name__}"
            )
        tensors = []
        for field, shape in self.state_shapes.items():
            tensors.append(getattr(state, field))
            check_tensor(f"{name}.{field}", tensors[-1], (batch_size, *shape), (dtype,), device)
        return tensors

    def extra_repr(self) -> str:
        options = {**self.settings._asdict(), "backend": self.backend}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())
