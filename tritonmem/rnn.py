"""`MemoryAugmentedRNN`: a controller and a memory behind `nn.LSTM`'s way of calling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from tritonmem import stepwise, streaming
from tritonmem.backends import check_backend, choose_backend
from tritonmem.checks import (
    FLOAT_DTYPES,
    check_choice,
    check_count,
    check_flag,
    check_tensor,
)
from tritonmem.controller import BuiltinController, check_controller, check_dropout
from tritonmem.fusion import is_stock_memory, run_scan, scan_weights
from tritonmem.memory.base import Memory
from tritonmem.modes import reset_modes
from tritonmem.precision import autocast_dtype, compute_dtype
from tritonmem.reference.rnn import Parts
from tritonmem.sequences import Batch
from tritonmem.state import RNNState, Trace


class MemoryAugmentedRNN(nn.Module):
    """A recurrent network with an external memory.

    In a step the controller takes the input and the previous reads, the `interface` layer turns
    its output into the memory's commands, the memory steps, and the `output` layer takes the
    controller's output and the new reads.

    Args:
        input_size: the numbers in one step of input.
        hidden_size: the size of the controller's output.
        output_size: the numbers in one step of output; `hidden_size` by default.
        memory: an `NTMMemory` or `LRUAMemory`, "ntm" or "lrua" for their defaults, or None.
        controller: "lstm", "gru", "rnn", "feedforward", or a module with
            `initial_state(batch_size)` and
            `forward(input [B,input_size + read_size], state) -> (output [B,hidden_size], state)`.
        num_layers: stacked layers of a built-in controller.
        nonlinearity: "tanh" or "relu", for "rnn" and "feedforward".
        dropout: the probability of dropping a unit between layers, in training.
        batch_first: whether sequences are `[B,T,·]`. The state always has the batch first.
        backend: "auto" (the memory's), "triton", "numba" or "reference".
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        output_size: int | None = None,
        memory: Memory | str | None = "ntm",
        controller: nn.Module | str = "lstm",
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        dropout: float = 0.0,
        batch_first: bool = False,
        backend: str = "auto",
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
        if memory is not None and not isinstance(memory, Memory):
            check_choice("memory", memory, Memory.by_name)
            memory = Memory.by_name[memory]()  # type: ignore[call-arg]
        read_size = 0 if memory is None else memory.read_size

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
        self.memory = memory
        self.interface = (
            None if memory is None else nn.Linear(hidden_size, memory.interface_size, **factory)
        )
        self.output = nn.Linear(hidden_size + read_size, self.output_size, **factory)
        self._set_interface_bias()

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
        self._set_interface_bias()

    def _set_interface_bias(self) -> None:
        if self.memory is not None and self.interface is not None:
            with torch.no_grad():
                self.interface.bias.copy_(self.memory.initial_bias())

    def flatten_parameters(self) -> None:
        """Do nothing. Code written for `nn.LSTM` calls this; no layout here depends on it."""

    def initial_state(self, batch_size: int) -> RNNState:
        """The state before any step, on the model's device."""
        batch_size = check_count("batch_size", batch_size, least=0)
        weight, memory = self._any_weight(), self.memory
        dtype = compute_dtype(weight.dtype)
        return RNNState(
            self.controller.initial_state(batch_size),
            weight.new_zeros((batch_size, *_read_shape(memory)), dtype=dtype),
            None if memory is None else memory.initial_state(batch_size, weight.device, dtype),
        )

    def forward(
        self,
        input: Tensor | PackedSequence,
        state: RNNState | None = None,
        *,
        lengths: Tensor | Sequence[int] | None = None,
        reset: Tensor | None = None,
    ) -> tuple[Any, RNNState]:
        """Run a sequence: `[T,B,input_size]` → `[T,B,output_size]` and the final state.

        Args:
            input: also `[T,input_size]`, or a `PackedSequence`, which gives one back.
            state: where to start; `initial_state(B)` by default.
            lengths: `[B]`, each 0 to T. Later steps give zeros and leave the state alone.
            reset: boolean `[T,B]`. Where it is set, the row returns to `initial_state()` first.
        """
        batch = self._batch(input, lengths, reset)
        output, state = self._run(batch.input, state, batch.modes)
        return batch.restore_output(output), state

    def step(
        self, input: Tensor, state: RNNState | None = None, *, reset: Tensor | None = None
    ) -> tuple[Tensor, RNNState]:
        """Take one step: `[B,input_size]` → `[B,output_size]` and the new state; `reset [B]`."""
        if state is not None and (result := streaming.step(self, input, state, reset)):
            return result
        dtypes, device = self._accepted_input()
        check_tensor("input", input, ("B", self.input_size), dtypes, device)
        mode = reset_modes(reset, input.shape[:1], device)
        modes = None if mode is None else mode.unsqueeze(0)
        output, state = self._run(input.unsqueeze(0), state, modes)
        return output.squeeze(0), state

    def trace(
        self,
        input: Tensor | PackedSequence,
        state: RNNState | None = None,
        *,
        lengths: Tensor | Sequence[int] | None = None,
        reset: Tensor | None = None,
    ) -> Trace:
        """Like a call, but slower, and with every step's read and write weights `[T,B,heads,N]`."""
        batch = self._batch(input, lengths, reset)
        # No steps give the starting state, and results of the right shape to append to.
        output, state = self._run(batch.input[:0], state, None)
        results = [[output, *(weights[:0] for weights in _head_weights(state))]]
        for t in range(batch.input.shape[0]):
            modes = None if batch.modes is None else batch.modes[t : t + 1]
            output, state = self._run(batch.input[t : t + 1], state, modes)
            results.append([output, *_head_weights(state)])
        output, read, write = (torch.cat(sequence) for sequence in zip(*results, strict=True))
        return Trace(batch.restore_output(output), state, batch.restore(read), batch.restore(write))

    def _any_weight(self) -> Tensor:
        """For the model's dtype and device. The output layer may have been replaced."""
        weight = getattr(self.output, "weight", None)
        return weight if isinstance(weight, Tensor) else next(self.parameters())

    def _accepted_input(self) -> tuple[Sequence[torch.dtype], torch.device]:
        weight = self._any_weight()
        dtype, device = weight.dtype, weight.device
        if dtype != torch.float64 and autocast_dtype(device):
            return (torch.float32, torch.bfloat16, torch.float16), device
        return (dtype,), device

    def _batch(self, input: Any, lengths: Any, reset: Tensor | None) -> Batch:
        dtypes, device = self._accepted_input()
        return Batch(input, lengths, reset, self.batch_first, self.input_size, dtypes, device)

    def _run(
        self, input: Tensor, state: RNNState | None, modes: Tensor | None
    ) -> tuple[Tensor, RNNState]:
        """Run the checked `input [T,B,input_size]`."""
        controller, memory = self.controller, self.memory
        steps, batch_size, _ = input.shape
        device, dtype = input.device, compute_dtype(input.dtype)
        backend = self.backend if self.backend != "auto" or memory is None else memory.backend
        backend = choose_backend(backend, device, dtype)
        weights = scan_weights(self, memory, device)
        custom_memory = weights is None and memory is not None and not is_stock_memory(memory)
        if state is None and (steps == 0 or custom_memory):
            state = self.initial_state(batch_size)
        parts = self._starting_state(controller, memory, state, batch_size, dtype, device)

        if state is not None and steps == 0:
            size = self.hidden_size + (0 if memory is None else memory.read_size)
            return self.output(input.new_zeros(0, batch_size, size)), state
        if weights is not None:
            output, parts = run_scan(controller, memory, weights, backend, input, parts, modes)
        else:
            features, parts = stepwise.run(
                controller, self.interface, memory, backend, self.hidden_size, input, parts, modes
            )
            output = self.output(features)
        memory_state = None if memory is None else memory.state_type(*parts[2])
        return output, RNNState(parts[0], parts[1], memory_state)

    def _starting_state(
        self,
        controller: Any,
        memory: Memory | None,
        state: RNNState | None,
        batch_size: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> Parts:
        reads_shape = (batch_size, *_read_shape(memory))
        if state is None:
            reads = torch.zeros(reads_shape, dtype=dtype, device=device)
            views = (
                []
                if memory is None
                else memory.kind.initial_views(memory.settings, batch_size, reads)
            )
            return controller.initial_state(batch_size), reads, views

        if not isinstance(state, RNNState):
            raise TypeError(
                f"state: expected an RNNState, from this model or its initial_state(), "
                f"got {type(state).__name__}"
            )
        reads = state.reads
        if isinstance(reads, Tensor) and reads.dim() and reads.shape[0] != batch_size:
            raise ValueError(
                f"state: expected the input's batch size {batch_size}, got {reads.shape[0]}"
            )
        if memory is not None:
            tensors = memory.unpack_state("state.memory", state.memory, batch_size, dtype, device)
        elif state.memory is not None:
            raise TypeError(f"state.memory: expected None, got {type(state.memory).__name__}")
        else:
            tensors = []
        check_tensor("state.reads", reads, reads_shape, (dtype,), device)
        if isinstance(controller, BuiltinController):
            controller.check_state(state.controller, batch_size, dtype, device)
        else:
            stepwise.check_state(state.controller, controller.initial_state(batch_size))
        return state.controller, reads, tensors

    def extra_repr(self) -> str:
        return f"batch_first={self.batch_first}, backend={self.backend!r}"


def _read_shape(memory: Memory | None) -> tuple[int, int]:
    return (0, 0) if memory is None else memory.read_shape


def _head_weights(state: RNNState) -> list[Tensor]:
    """The read and the write weights, as sequences of one step."""
    if state.memory is None:
        return [state.reads[None], state.reads[None]]
    return [state.memory.read_weights[None], state.memory.write_weights[None]]
