"""`MemoryAugmentedRNN`: a controller and a memory behind `nn.LSTM`'s way of calling."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, Unpack, overload

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from typing_extensions import TypeVar

from tritonmem.checks import FLOAT_DTYPES, check_choice, check_count, check_flag, check_tensor
from tritonmem.controller import (
    BuiltinController,
    ControllerName,
    Nonlinearity,
    check_controller,
    check_dropout,
)
from tritonmem.execution import starting
from tritonmem.execution.call import run
from tritonmem.execution.repeated import repeat_step
from tritonmem.execution.stepwise import TRACED
from tritonmem.interface import InterfaceLinear, assign_bias
from tritonmem.memory.base import Memory
from tritonmem.memory.fused import FusedMemory
from tritonmem.memory.lrua import LRUAMemory, LRUAState
from tritonmem.memory.ntm import NTMMemory, NTMState
from tritonmem.ops.backends import Backend, check_backend
from tritonmem.ops.modes import reset_modes
from tritonmem.parameters import is_sharded, leading_weight
from tritonmem.precision import autocast_dtype, compute_dtype
from tritonmem.sequences import Batch
from tritonmem.state import RNNState, Trace

MemoryName = Literal["ntm", "lrua"]
MemoryType = TypeVar("MemoryType", bound=Memory | None, default=Any)
MemoryState = TypeVar("MemoryState", default=Any)
OwnMemory = TypeVar("OwnMemory", bound=Memory)


class _Options(TypedDict, total=False):
    """The constructor's other keywords, for its overloads."""

    output_size: int | None
    controller: nn.Module | ControllerName
    num_layers: int
    nonlinearity: Nonlinearity
    dropout: float
    batch_first: bool
    backend: Backend
    device: torch.device | str | None
    dtype: torch.dtype | None


class MemoryAugmentedRNN(nn.Module, Generic[MemoryType, MemoryState]):
    """A recurrent network with an external memory.

    In a step the controller takes the input and the previous reads, the `interface` layer turns
    its output into the memory's commands, the memory steps, and the `output` layer takes the
    controller's output and the new reads.

    Args:
        input_size: the numbers in one step of input.
        hidden_size: the size of the controller's output.
        output_size: the numbers in one step of output; `hidden_size` by default.
        memory: a `Memory`, "ntm" or "lrua" for the defaults of those two, or None.
        controller: "lstm", "gru", "rnn", "feedforward", or a module with
            `initial_state(batch_size)` and
            `forward(input [B,input_size + read_size], state) -> (output [B,hidden_size], state)`.
        num_layers: stacked layers of a built-in controller.
        nonlinearity: "tanh" or "relu", for "rnn" and "feedforward".
        dropout: the probability of dropping a unit between layers, in training.
        batch_first: whether sequences are `[B,T,·]`. The state always has the batch first.
        backend: "auto" (the memory's), "triton", "numba" or "reference".
    """

    # The overloads tell a type checker what `rnn.memory` and `state.memory` are.
    # fmt: off
    @overload
    def __init__(
        self: "MemoryAugmentedRNN[NTMMemory, NTMState]", input_size: int, hidden_size: int,
        *, memory: NTMMemory | Literal["ntm"] = "ntm", **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "MemoryAugmentedRNN[LRUAMemory, LRUAState]", input_size: int, hidden_size: int,
        *, memory: LRUAMemory | Literal["lrua"], **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "MemoryAugmentedRNN[OwnMemory, Any]", input_size: int, hidden_size: int,
        *, memory: OwnMemory, **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "MemoryAugmentedRNN[Any, Any]", input_size: int, hidden_size: int,
        *, memory: Memory | MemoryName | None, **options: Unpack[_Options],
    ) -> None: ...
    # fmt: on
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        output_size: int | None = None,
        memory: Memory | MemoryName | None = "ntm",
        controller: nn.Module | ControllerName = "lstm",
        num_layers: int = 1,
        nonlinearity: Nonlinearity = "tanh",
        dropout: float = 0.0,
        batch_first: bool = False,
        backend: Backend = "auto",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.input_size = check_count("input_size", input_size)
        self.hidden_size = check_count("hidden_size", hidden_size)
        self.output_size = check_count(
            "output_size", hidden_size if output_size is None else output_size
        )
        self.num_layers = check_count("num_layers", num_layers)
        dropout = check_dropout(dropout, num_layers)
        self.batch_first = check_flag("batch_first", batch_first)
        self.backend = check_backend(backend)
        if dtype is not None and dtype not in FLOAT_DTYPES:
            raise TypeError(f"dtype: expected a floating dtype, got {dtype}")
        check_controller(controller, num_layers, nonlinearity)
        module = _as_memory(memory)
        read_size = 0 if module is None else module.read_size

        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        self.controller: Any = (
            BuiltinController(
                controller,
                input_size + read_size,
                hidden_size,
                num_layers,
                nonlinearity,
                dropout,
                **factory,
            )
            if isinstance(controller, str)
            else controller.to(**factory)
        )
        self.memory: MemoryType = module
        if module is not None:
            module.to(**factory)
        self.interface: nn.Linear | None = (
            None if module is None else InterfaceLinear(hidden_size, module, **factory)
        )
        self.output = nn.Linear(hidden_size + read_size, self.output_size, **factory)

    @property
    def dropout(self) -> float:
        return self.controller.dropout if isinstance(self.controller, BuiltinController) else 0.0

    @dropout.setter
    def dropout(self, probability: float) -> None:
        self.controller.dropout = check_dropout(probability, self.num_layers)

    def reset_parameters(self) -> None:
        """Draw the initial parameters again, as after `to_empty`."""
        for module in self.modules():
            if module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]
        if self.memory is not None and self.interface is not None:  # either may be a replacement
            assign_bias(self.interface, self.memory.initial_bias())

    def flatten_parameters(self) -> None:
        """Do nothing. Code written for `nn.LSTM` calls this; no layout here depends on it."""

    def initial_state(self, batch_size: int, **options: Any) -> RNNState[MemoryState]:
        """The state before any step, on the model's device. The options go to the memory's."""
        batch_size = check_count("batch_size", batch_size, least=0)
        weight, memory = self._any_weight(), self.memory
        if memory is None and options:
            raise TypeError(f"options: expected none without a memory, got {', '.join(options)}")
        like = torch.empty(0, dtype=compute_dtype(weight.dtype), device=weight.device)
        state: RNNState = RNNState(
            starting.initial_controller(self.controller, batch_size),
            starting.initial_reads(memory, batch_size, like),
            None
            if memory is None
            else starting.initial_memory(memory, batch_size, like, **options),
        )
        return state

    def forward(
        self,
        input: Tensor | PackedSequence,
        state: RNNState[MemoryState] | None = None,
        *,
        lengths: Tensor | Sequence[int] | None = None,
        reset: Tensor | None = None,
    ) -> tuple[Any, RNNState[MemoryState]]:
        """Run a sequence: `[T,B,input_size]` → `[T,B,output_size]` and the final state.

        Args:
            input: also `[T,input_size]`, or a `PackedSequence`, which gives one back.
            state: where to start; `initial_state(B)` by default.
            lengths: `[B]`, each 0 to T. Later steps give zeros and leave the state alone.
            reset: boolean `[T,B]`. Where it is set, the row returns to `initial_state()` first.
        """
        batch = self._batch(input, lengths, reset)
        output, state, _ = run(self, batch.input, state, batch.modes, batch.resets)
        return batch.restore_output(output), state

    if TYPE_CHECKING:
        __call__ = forward

    def step(
        self,
        input: Tensor,
        state: RNNState[MemoryState] | None = None,
        *,
        reset: Tensor | None = None,
        inplace: bool = False,
    ) -> tuple[Tensor, RNNState[MemoryState]]:
        """Take one step: `[B,input_size]` → `[B,output_size]` and the new state; `reset [B]`.

        With `inplace`, which needs `torch.no_grad()`, the caller gives up `state` and its views. A
        memory that such a step returned is overwritten, and any other is copied first.
        """
        if result := repeat_step(self, input, state, reset, inplace):
            return result
        if check_flag("inplace", inplace) and torch.is_grad_enabled():
            raise RuntimeError("inplace: expected torch.no_grad() or torch.inference_mode()")
        dtypes, device = self._accepted_input()
        check_tensor("input", input, ("B", self.input_size), dtypes, device)
        mode = reset_modes(reset, input.shape[:1], device)
        modes = None if mode is None else mode.unsqueeze(0)
        resets = reset is not None
        output, state, _ = run(self, input.unsqueeze(0), state, modes, resets, in_place=inplace)
        return output.squeeze(0), state

    def trace(
        self,
        input: Tensor | PackedSequence,
        state: RNNState[MemoryState] | None = None,
        *,
        lengths: Tensor | Sequence[int] | None = None,
        reset: Tensor | None = None,
    ) -> Trace[MemoryState]:
        """Like a call, with every step's read and write weights `[T,B,heads,N]`."""
        batch = self._batch(input, lengths, reset)
        output, state, heads = run(self, batch.input, state, batch.modes, batch.resets, trace=True)
        absent = state.reads.new_zeros(*batch.input.shape[:2], 0, 0)
        read, write = (batch.restore(heads.get(name, absent)) for name in TRACED)
        return Trace(batch.restore_output(output), state, read, write)

    def _any_weight(self) -> Tensor:
        """For the model's dtype and device. The output layer may have been replaced."""
        weight = leading_weight(self.output, "weight")
        return next(self.parameters()) if weight is None else weight

    def _accepted_input(self) -> tuple[Sequence[torch.dtype], torch.device]:
        weight = self._any_weight()
        dtype, device = weight.dtype, weight.device
        # A layer that is sharded by itself has its working dtype only during its own call.
        if dtype != torch.float64 and (autocast_dtype(device) or is_sharded(weight)):
            return (torch.float32, torch.bfloat16, torch.float16), device
        return (dtype,), device

    def _batch(self, input: Any, lengths: Any, reset: Tensor | None) -> Batch:
        dtypes, device = self._accepted_input()
        return Batch(input, lengths, reset, self.batch_first, self.input_size, dtypes, device)

    def extra_repr(self) -> str:
        return f"batch_first={self.batch_first}, backend={self.backend!r}"


def _as_memory(memory: Any) -> Any:
    if isinstance(memory, str):
        check_choice("memory", memory, FusedMemory.by_name)
        return FusedMemory.by_name[memory]()
    if memory is not None and not isinstance(memory, Memory):
        raise ValueError(
            f"memory: expected an instance of tritonmem.Memory, one of "
            f"{', '.join(map(repr, FusedMemory.by_name))}, or None, got {memory!r}"
        )
    if memory is not None and not hasattr(memory, "read_size"):
        raise TypeError(
            f"{type(memory).__name__}.__init__: expected it to call "
            f"super().__init__(interface_size, read_shape)"
        )
    return memory
