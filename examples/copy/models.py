"""The Neural Turing Machine for a task, and the LSTM that it is measured against."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from examples.copy.tasks import Task
from tritonmem import Backend, ControllerName, MemoryAugmentedRNN, NTMMemory, RNNState

SLOTS = 128
WIDTH = 20
ADDRESS_WIDTH = 12


class Network(nn.Module):
    """`slots=None` makes the baseline: three LSTM layers of 128 units."""

    def __init__(
        self, task: Task, controller: ControllerName, slots: int | None, backend: Backend
    ) -> None:
        super().__init__()
        input, target = task.draw(1, *task.training_sizes[0])
        memory = (
            NTMMemory(slots, WIDTH, read_heads=task.heads, write_heads=task.heads)
            if slots
            else None
        )
        self.rnn = MemoryAugmentedRNN(
            input.shape[-1],
            100 if slots else 128,
            output_size=target.shape[-1],
            memory=memory,
            controller=controller,
            num_layers=1 if slots else 3,
            backend=backend,
        )
        # The default weights suit hundreds of inputs, and would leave these few nearly unheard.
        nn.init.normal_(self.rnn.controller.weight_ih_l0[:, : input.shape[-1]], std=0.4)
        self.initial_contents = (
            self._start_as_lookup_table(slots, 2 * task.heads)
            if slots and task.lookup_table
            else None
        )

    def _start_as_lookup_table(self, slots: int, heads: int) -> nn.Parameter:
        """Give each slot a learned address, and start the heads looking slots up by content."""
        contents = torch.randn(slots, WIDTH)
        contents[:, ADDRESS_WIDTH:] = 0
        assert self.rnn.interface is not None
        strength, gate = self.rnn.interface.bias[heads * WIDTH :].split(heads)[:2]
        nn.init.constant_(strength, 8.0)
        nn.init.constant_(gate, 2.0)
        return nn.Parameter(contents)

    def initial_state(self, rows: int) -> RNNState | None:
        if self.initial_contents is None:
            return None
        state = self.rnn.initial_state(rows)
        contents = self.initial_contents.expand(rows, -1, -1)
        return replace(state, memory=replace(state.memory, contents=contents))

    def forward(self, input: Tensor) -> Tensor:
        """`[T,B,input_size]` → logits `[T,B,output_size]`."""
        return self.rnn(input, self.initial_state(input.shape[1]))[0]
