"""The kinds of work that are timed, each as tritonmem does it and as a plain model does.

Both sides draw the same weights and inputs, given the same seed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bench.plain import functions, memories
from bench.plain import rnn as plain_rnn
from bench.plain.pytorch import Array, Framework, PyTorch, Run
from bench.settings import BACKEND, DEVICE
from bench.shape import Shape
from tritonmem import MemoryAugmentedRNN, functional

STEPS_PER_EPISODE = 10


@dataclass(frozen=True)
class Workload(ABC):
    shape: Shape

    @abstractmethod
    def tritonmem(self) -> Run: ...

    @abstractmethod
    def plain(self, xp: Framework) -> Run: ...

    def describe(self) -> str:
        return self.shape.describe()

    def _sequence(self, size: int) -> Tensor:
        return torch.randn(self.shape.steps, self.shape.batch, size, device=DEVICE)

    def _plain_weights(self) -> dict[str, Tensor]:
        return plain_rnn.arrange_weights(self.shape, self.shape.rnn().state_dict())


def training(xp: Framework, model: Callable, variables: dict[str, Any], constants: Any) -> Run:
    """A training step without the optimiser: a loss on the model's output, and its gradients."""

    def loss(variables: dict[str, Array], constants: Any) -> list[Array]:
        return [(model(variables, *constants) ** 2).mean()]

    return xp.forward_backward(loss, variables, constants, [torch.ones((), device=DEVICE)])


@dataclass(frozen=True)
class Sequence(Workload):
    """A whole sequence through a built-in controller."""

    train: bool = True
    lengths: bool = False
    resets: bool = False

    def tritonmem(self) -> Run:
        rnn = self.shape.rnn()

        def model(_: Any, input: Tensor, lengths: Tensor | None, reset: Tensor | None) -> Tensor:
            return rnn(input, lengths=lengths, reset=reset)[0]

        return self._run(PyTorch(), model, dict(rnn.named_parameters()), self._inputs())

    def plain(self, xp: Framework) -> Run:
        weights, time = self._plain_weights(), torch.arange(self.shape.steps, device=DEVICE)
        constants = (plain_rnn.initial_state(self.shape), *self._inputs(), time)
        return self._run(xp, plain_rnn.sequence_model(xp, self.shape), weights, constants)

    def _inputs(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        steps, batch = self.shape.steps, self.shape.batch
        input = self._sequence(self.shape.input_size)
        lengths = torch.randint(steps // 2, steps + 1, (batch,), device=DEVICE)
        reset = torch.rand(steps, batch, device=DEVICE) < 1 / STEPS_PER_EPISODE
        return input, lengths if self.lengths else None, reset if self.resets else None

    def _run(self, xp: Framework, model: Callable, weights: Any, constants: Any) -> Run:
        if self.train:
            return training(xp, model, weights, constants)
        return xp.forward(lambda *arguments: [model(*arguments)], weights, *constants)


class Streaming(Workload):
    """`rnn.step` under `no_grad`, called once per input as it arrives."""

    def tritonmem(self) -> Run:
        rnn = self.shape.rnn()

        def step(_: None, state: Any, input: Tensor) -> tuple[Any, Tensor]:
            return rnn.step(input, state)[::-1]

        return self._run(PyTorch(), step, None, rnn.initial_state(self.shape.batch))

    def plain(self, xp: Framework) -> Run:
        step = xp.compile(partial(plain_rnn.streaming_step, xp, self.shape))
        return self._run(xp, step, self._plain_weights(), plain_rnn.initial_state(self.shape))

    def _run(self, xp: Framework, step: Callable, weights: Any, initial: Any) -> Run:
        def stream(weights: Any, state: Any, inputs: list[Array]) -> list[Array]:
            for input in inputs:
                state, output = step(weights, state, input)
            return [output]

        inputs = [x.clone() for x in self._sequence(self.shape.input_size)]
        return xp.forward(stream, weights, initial, inputs, whole=False)


class MemorySteps(Workload):
    """A memory alone, stepped on given interfaces, forward and backward."""

    def describe(self) -> str:
        return self.shape.describe_memory()

    def tritonmem(self) -> Run:
        memory = self.shape.memory()
        initial = memory.initial_state(self.shape.batch, DEVICE)
        return self._run(PyTorch(), lambda state, x: memory(x, state)[::-1], initial)

    def plain(self, xp: Framework) -> Run:
        step = xp.compile(partial(memories.step, xp, self.shape))
        return self._run(xp, step, memories.initial_state(self.shape))

    def _run(self, xp: Framework, step: Callable, initial: Any) -> Run:
        def model(variables: dict[str, Array], initial: Any) -> Array:
            return xp.scan(step, initial, [variables["interface"]])

        interface = self._sequence(self.shape.memory().interface_size)
        return training(xp, model, {"interface": interface}, [initial])


class CellController(nn.LSTMCell):
    """A controller as a user would write one."""

    def initial_state(self, batch_size: int) -> tuple[Tensor, Tensor]:
        zeros = self.weight_hh.new_zeros(batch_size, self.hidden_size)
        return zeros, zeros

    def forward(self, input: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        state = super().forward(input, state)
        return state[0], state


class OwnController(Workload):
    """Training with a user's module. The baseline calls the same one, so it cannot be JAX."""

    def tritonmem(self) -> Run:
        rnn = self._rnn()
        return self._run(rnn, lambda _, input: rnn(input)[0])

    def plain(self, xp: Framework) -> Run:
        rnn, shape = self._rnn(), self.shape
        assert rnn.interface is not None
        controller, interface = rnn.controller, rnn.interface
        start = rnn.initial_state(shape.batch)
        initial = start.reads.flatten(1), start.controller, memories.initial_state(shape)

        def step(state: Any, input: Tensor) -> tuple[Any, Tensor]:
            reads, controller_state, memory_state = state
            hidden, controller_state = controller(torch.cat([input, reads], 1), controller_state)
            memory_state, reads = memories.step(xp, shape, memory_state, interface(hidden))
            reads = reads.flatten(1)
            return (reads, controller_state, memory_state), torch.cat([hidden, reads], 1)

        compiled = xp.compile(step)
        return self._run(rnn, lambda _, input: rnn.output(xp.scan(compiled, initial, [input])))

    def _rnn(self) -> MemoryAugmentedRNN:
        size = self.shape.input_size + self.shape.memory().read_size
        return self.shape.rnn(CellController(size, self.shape.hidden_size))

    def _run(self, rnn: MemoryAugmentedRNN, model: Callable) -> Run:
        input = self._sequence(self.shape.input_size)
        return training(PyTorch(), model, dict(rnn.named_parameters()), [input])


# name: the axes of each argument, and of each output
SIGNATURES = {
    "cosine_similarity": ({"keys": "BHW", "memory": "BNW"}, ["BHN"]),
    "content_weights": ({"keys": "BHW", "memory": "BNW", "strength": "BH"}, ["BHN"]),
    "circular_shift": ({"weights": "BHN", "shift": "BHS"}, ["BHN"]),
    "sharpen": ({"weights": "BHN", "gamma": "BH"}, ["BHN"]),
    "erase_add": ({"memory": "BNW", "weights": "BHN", "erase": "BHW", "add": "BHW"}, ["BNW"]),
    "lrua_write": (
        {"memory": "BNW", "usage": "BN", "read_weights": "BHN", "values": "BHW", "gate": "BH"},
        ["BNW", "BHN"],
    ),
}


@dataclass(frozen=True)
class Function(Workload):
    """One of `tritonmem.functional`, forward and backward, with `shape.read_heads` heads."""

    name: str

    def describe(self) -> str:
        return "{B}×{N}×{W}, H = {H}".format_map(self._sizes())

    def tritonmem(self) -> Run:
        return self._run(PyTorch(), partial(getattr(functional, self.name), backend=BACKEND))

    def plain(self, xp: Framework) -> Run:
        return self._run(xp, xp.compile(partial(getattr(functions, self.name), xp)))

    def _sizes(self) -> dict[str, int]:
        shape = self.shape
        return {"B": shape.batch, "N": shape.slots, "W": shape.width, "H": shape.read_heads, "S": 3}

    def _draw(self, axes: str) -> Tensor:
        return torch.rand([self._sizes()[axis] for axis in axes], device=DEVICE)

    def _run(self, xp: Framework, function: Callable) -> Run:
        def call(variables: dict[str, Array], constants: dict[str, Array]) -> Any:
            outputs = function(**variables, **constants)
            return outputs if isinstance(outputs, tuple) else [outputs]

        arguments, outputs = SIGNATURES[self.name]
        variables = {name: self._draw(axes) for name, axes in arguments.items()}
        constants = {"usage": variables.pop("usage")} if "usage" in variables else {}
        return xp.forward_backward(call, variables, constants, [self._draw(x) for x in outputs])
