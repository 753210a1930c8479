"""What mypy makes of a user's code."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

USER = """
from typing import Any, assert_type

import torch
from torch import Tensor
from tritonmem import *

class Own(Memory[Tensor]):
    decay = 0.5

    def initial_state(self, batch_size: int, device: Any = None, dtype: Any = None) -> Tensor:
        return torch.zeros(batch_size, 1, 2)

    def forward(self, interface: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return state, state

x = torch.zeros(3, 2, 4)
ntm = MemoryAugmentedRNN(4, 5)
lrua = MemoryAugmentedRNN(4, 5, memory=LRUAMemory(), controller="gru")
assert_type(ntm.memory.shift_range, int)
assert_type(ntm(x)[1].memory, NTMState)
assert_type(lrua.memory.decay, float)
assert_type(lrua.step(x[0], lrua.initial_state(2))[1].detach().memory.usage, Tensor)
assert_type(MemoryAugmentedRNN(4, 5, memory="lrua").trace(x).state.memory, LRUAState)
assert_type(lrua.memory(x[0])[1], LRUAState)
assert_type(MemoryAugmentedRNN(4, 5, memory=Own(2, (1, 2))).memory.decay, float)
model: MemoryAugmentedRNN = MemoryAugmentedRNN(4, 5, memory=None)
state: RNNState = lrua(x)[1]

ntm(x)[1].memory.usage  # wrong
MemoryAugmentedRNN(4, 5, controller="ltsm")  # wrong
MemoryAugmentedRNN(4, 5, memory="lura")  # wrong
MemoryAugmentedRNN(4, 5, controller="rnn", nonlinearity="gelu")  # wrong
LRUAMemory(backend="cuda")  # wrong
functional.sharpen(x, x, backend="cuda")  # wrong
"""


def test_only_the_wrong_lines_are_reported(monkeypatch, tmp_path):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)
    (path := tmp_path / "user.py").write_text(USER)
    report, _, _ = mypy.run([str(path)])
    wrong = {number for number, line in enumerate(USER.split("\n"), 1) if line.endswith("wrong")}
    assert {int(x) for x in re.findall(r"user.py:(\d+): error", report)} == wrong, report
