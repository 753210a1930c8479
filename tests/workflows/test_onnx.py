"""`torch.onnx.export` with its defaults, run by ONNX Runtime."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support.bound import assert_trees_close
from tests.support.models import (
    any_memory,
    each_memory,
    make_rnn,
    masked_inputs,
    random_input,
)

pytest.importorskip("onnxscript")
pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


class Step(torch.nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, input, state):
        return self.rnn.step(input, state)


@any_memory
def test_sequence_from_a_fresh_memory(kind):
    """Empty slots and weights of zero need the tiny constants that an optimiser might drop."""
    rnn, input = make_rnn(kind).eval(), random_input(2)
    program = torch.onnx.export(rnn, (torch.zeros_like(input),))
    assert_trees_close(program(input)[0], rnn(input)[0])


def test_ties_in_usage_go_to_the_lower_slot():
    rnn, input = make_rnn("lrua").eval(), random_input(1)
    assert_trees_close(list(torch.onnx.export(rnn, (input,))(input)), tree_leaves(rnn(input)))


def test_state_lengths_and_resets_are_inputs():
    rnn = make_rnn("lrua").eval()
    inputs = masked_inputs(rnn)
    program = torch.onnx.export(rnn, (), kwargs=inputs)
    inputs |= {"lengths": torch.tensor([1, 4, 2]), "reset": ~inputs["reset"]}
    assert_trees_close(program(**inputs)[0], rnn(**inputs)[0])


@each_memory
def test_one_step_carries_its_state(kind):
    rnn, inputs = make_rnn(kind).eval(), random_input(3)
    start = rnn.initial_state(2)
    program, state = torch.onnx.export(Step(rnn).eval(), (inputs[0], start)), tree_leaves(start)
    outputs = []
    for input in inputs:
        output, *state = program(input, *state)
        outputs.append(output)
    assert_trees_close(torch.stack(outputs), rnn(inputs)[0])
