"""`MemoryAugmentedRNN`: a controller and a memory behind `nn.LSTM`'s way of calling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from tritonmem import hooks, own_state, stepwise, streaming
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
from tritonmem.interface import InterfaceLinear
from tritonmem.memory.base import Memory
from tritonmem.modes import reset_modes
from tritonmem.parameters import assign, is_sharded, leading_weight
from tritonmem.precision import autocast_dtype, cast, compute_dtype, widened
from tritonmem.reference.rnn import Parts
from tritonmem.sequences import Batch
from tritonmem.state import RNNState, Trace
from tritonmem_kernels.contract import HOLD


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
        self.interface: nn.Linear | None = (
            None if memory is None else InterfaceLinear(hidden_size, memory, **factory)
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
            assign(self.interface.bias, self.memory.initial_bias())

    def flatten_parameters(self) -> None:
        """Do nothing. Code written for `nn.LSTM` calls this; no layout here depends on it."""

    def initial_state(self, batch_size: int) -> RNNState:
        """The state before any step, on the model's device."""
        batch_size = check_count("batch_size", batch_size, least=0)
        weight, memory = self._any_weight(), self.memory
        dtype = compute_dtype(weight.dtype)
        return RNNState(
            stepwise.initial_state(self.controller, batch_size),
            torch.zeros((batch_size, *_read_shape(memory)), dtype=dtype, device=weight.device),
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
        heads: list[list[Tensor]] = []
        output, state = self._run(batch.input, state, batch.modes, heads)
        heads = heads or [[weights[:0] for weights in _head_weights(state)]]
        read, write = (torch.cat(sequence) for sequence in zip(*heads, strict=True))
        return Trace(batch.restore_output(output), state, batch.restore(read), batch.restore(write))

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

    def _run(
        self,
        input: Tensor,
        state: RNNState | None,
        modes: Tensor | None,
        heads: list[list[Tensor]] | None = None,
    ) -> tuple[Tensor, RNNState]:
        """Run the checked `input [T,B,input_size]`. `heads` collects each step's weights."""
        controller, memory = self.controller, self.memory
        steps, batch_size, _ = input.shape
        device, dtype = input.device, compute_dtype(input.dtype)
        backend = self.backend if self.backend != "auto" or memory is None else memory.backend
        backend = choose_backend(backend, device, dtype)
        if state is None and (steps == 0 or not (memory is None or is_stock_memory(memory))):
            state = self.initial_state(batch_size)
        elif input.dtype != dtype and isinstance(state, RNNState):
            state = _widened_state(state, input.dtype, controller)
        parts = self._starting_state(controller, memory, state, batch_size, dtype, device)
        is_hooked = (
            isinstance(controller, BuiltinController) and len(controller._forward_pre_hooks) > 0
        )
        if is_hooked:
            input, parts = _open_call(controller, input, parts, modes)
        weights = scan_weights(self, memory, device) if steps != 0 else None

        if heads is None or steps == 0:
            output, final = self._advance(weights, backend, input, parts, modes)
        else:
            outputs, final = [], parts
            for t in range(steps):
                mode = None if modes is None else modes[t : t + 1]
                output, final = self._advance(weights, backend, input[t : t + 1], final, mode)
                outputs.append(output)
                heads.append(_head_weights(_as_state(memory, final)))
            output = torch.cat(outputs)
        if is_hooked:
            output, final = hooks.close_call(controller, (input, parts[0]), (output, final))
        return self.output(output) if weights is None else output, _as_state(memory, final)

    def _advance(
        self,
        weights: list[Any] | None,
        backend: str,
        input: Tensor,
        state: Parts,
        modes: Tensor | None,
    ) -> tuple[Tensor, Parts]:
        """The scan, given its `weights`, includes the output layer. The loop stops before it."""
        controller, memory, (steps, batch_size, _) = self.controller, self.memory, input.shape
        if steps == 0:
            size = self.hidden_size + (0 if memory is None else memory.read_size)
            return input.new_zeros(0, batch_size, size), state
        if weights is not None:
            return run_scan(controller, memory, weights, backend, input, state, modes)
        return stepwise.run(
            controller, self.interface, memory, backend, self.hidden_size, input, state, modes
        )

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
            return stepwise.initial_state(controller, batch_size), reads, views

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
            own_state.check_given(state.controller, controller.initial_state(batch_size))
        return state.controller, reads, tensors

    def extra_repr(self) -> str:
        return f"batch_first={self.batch_first}, backend={self.backend!r}"


def _open_call(
    controller: BuiltinController, input: Tensor, state: Parts, modes: Tensor | None
) -> tuple[Tensor, Parts]:
    """Run the controller's pre-hooks, and check what they give."""
    changed, layers = hooks.open_call(controller, input, state[0])
    check_tensor("input, after the pre-hooks", changed, input.shape, device=input.device)
    layers = widened(layers, changed.dtype)
    controller.check_state(layers, input.shape[1], state[1].dtype, input.device)
    if modes is not None and changed is not input:
        changed = changed.masked_fill((modes == HOLD)[..., None], 0)
    return cast(changed, input.dtype), (layers, *state[1:])


def _widened_state(state: RNNState, dtype: torch.dtype, controller: Any) -> RNNState:
    """FSDP's mixed precision rounds a state along with the input. The built-in parts go back."""
    if not isinstance(state.reads, Tensor) or state.reads.dtype != dtype:
        return state
    wide = widened(state, dtype)
    is_builtin = isinstance(controller, BuiltinController)
    return wide if is_builtin else RNNState(state.controller, wide.reads, wide.memory)


def _as_state(memory: Memory | None, parts: Parts) -> RNNState:
    return RNNState(parts[0], parts[1], None if memory is None else memory.state_type(*parts[2]))


def _read_shape(memory: Memory | None) -> tuple[int, int]:
    return (0, 0) if memory is None else memory.read_shape


def _head_weights(state: RNNState) -> list[Tensor]:
    """The read and the write weights, as sequences of one step."""
    if state.memory is None:
        return [state.reads[None], state.reads[None]]
    return [state.memory.read_weights[None], state.memory.write_weights[None]]
