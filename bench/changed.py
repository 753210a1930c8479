"""A model as a researcher changes it. Its baseline is tritonmem's own built-in form."""

from typing import Any

import torch
from torch import Tensor, nn

from bench.plain.pytorch import PyTorch, Run
from bench.settings import DEVICE
from bench.workloads import Sequence, training


class LayerNormLSTM(nn.Module):
    """After Ba et al. 2016."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.from_input, self.from_hidden = (
            nn.Sequential(
                nn.Linear(size, 4 * hidden_size, bias=False), nn.LayerNorm(4 * hidden_size)
            )
            for size in (input_size, hidden_size)
        )
        self.norm = nn.LayerNorm(hidden_size)

    def initial_state(self, batch_size: int) -> tuple[Tensor, Tensor]:
        zeros = self.norm.weight.new_zeros(batch_size, len(self.norm.weight))
        return zeros, zeros

    def forward(self, input: Tensor, state: Any) -> tuple[Tensor, Any]:
        i, f, g, o = (self.from_input(input) + self.from_hidden(state[0])).chunk(4, 1)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        h = o.sigmoid() * self.norm(c).tanh()
        return h, (h, c)


class NormedController(Sequence):
    def tritonmem(self) -> Run:
        size = self.shape.input_size + self.shape.memory().read_size
        rnn = self.shape.rnn(LayerNormLSTM(size, self.shape.hidden_size))
        input = self._sequence(self.shape.input_size)
        return training(PyTorch(), lambda _, x: rnn(x)[0], dict(rnn.named_parameters()), [input])


class Traced(Sequence):
    """The loss also asks every head, at every step, for weight on a given slot."""

    def tritonmem(self) -> Run:
        rnn, shape = self.shape.rnn(), self.shape
        slots = torch.randint(shape.slots, (shape.steps, shape.batch, 1, 1), device=DEVICE)

        def model(_: Any, input: Tensor) -> Tensor:
            output, _, *weights = rnn.trace(input)
            missed = [1 - x.gather(3, slots.expand(*x.shape[:3], 1))[..., 0] for x in weights]
            return torch.cat([output, *missed], 2)

        input = self._sequence(shape.input_size)
        return training(PyTorch(), model, dict(rnn.named_parameters()), [input])


class InPlace(Sequence):
    """`step(inplace=True)`, with the state carried on from one timed call to the next."""

    def tritonmem(self) -> Run:
        rnn = self.shape.rnn()
        state = rnn.initial_state(self.shape.batch)

        def stream(_: None, inputs: list[Tensor]) -> list[Tensor]:
            nonlocal state
            for input in inputs:
                output, state = rnn.step(input, state, inplace=True)
            return [output]

        return PyTorch().forward(stream, None, [*self._sequence(self.shape.input_size)])
