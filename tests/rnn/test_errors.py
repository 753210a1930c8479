"""Each error names the argument, what was expected and what came, before any kernel runs."""

import dataclasses

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from tests.support.errors import refuses
from tests.support.models import OwnController, make_memory, make_rnn, random_input
from tritonmem import MemoryAugmentedRNN

INPUT = torch.zeros(4, 2, 3)


@pytest.fixture(autouse=True)
def _no_kernel_runs(runs_on):
    with runs_on("reference"):
        yield


@pytest.mark.parametrize(
    ("name", "value", "others", "error", "expected"),
    [
        ("input_size", 0, {}, ValueError, "at least 1"),
        ("hidden_size", 5.0, {}, TypeError, "an integer"),
        ("output_size", 0, {}, ValueError, "at least 1"),
        ("num_layers", 0, {}, ValueError, "at least 1"),
        ("memory", "dnc", {}, ValueError, "'ntm'"),
        ("controller", "LSTM", {}, ValueError, "'lstm', 'gru', 'rnn', 'feedforward'"),
        ("nonlinearity", "gelu", {"controller": "rnn"}, ValueError, "'tanh', 'relu'"),
        ("dropout", 1.5, {"num_layers": 2}, ValueError, "0 to 1"),
        ("batch_first", 1, {}, TypeError, "True or False"),
        ("backend", "cpu", {}, ValueError, "'auto', 'triton', 'numba', 'reference'"),
        ("dtype", torch.int32, {}, TypeError, "a floating dtype"),
        # Options that do not apply to the controller.
        ("nonlinearity", "relu", {"controller": "lstm"}, ValueError, "'rnn' and 'feedforward'"),
        ("nonlinearity", "relu", {"controller": "gru"}, ValueError, "'rnn' and 'feedforward'"),
        ("nonlinearity", "relu", {"controller": OwnController(3)}, ValueError, "applies only"),
        ("num_layers", 2, {"controller": OwnController(3)}, ValueError, "1 with your own"),
        ("dropout", 0.5, {"controller": OwnController(3)}, ValueError, "built-in"),
        ("dropout", 0.5, {}, ValueError, "0 with num_layers=1"),
    ],
)
def test_settings(name, value, others, error, expected):
    with refuses(error, name, expected, repr(value)):
        MemoryAugmentedRNN(**{"input_size": 3, "hidden_size": 5, name: value, **others})


@pytest.mark.parametrize("method", ["forward", "trace"])
@pytest.mark.parametrize(
    ("name", "value", "error", "expected", "got"),
    [
        ("input", INPUT.long(), TypeError, "torch.float32", "torch.int64"),
        ("input", INPUT.double(), TypeError, "torch.float32", "torch.float64"),
        ("input", INPUT.numpy(), TypeError, "a tensor", "ndarray"),
        ("input", INPUT[..., :2], ValueError, "[T, B, 3]", "[4, 2, 2]"),
        ("input", INPUT[None], ValueError, "[T, B, 3]", "[1, 4, 2, 3]"),
        ("input", INPUT.to("meta"), ValueError, "device cpu", "meta"),
        ("lengths", [4, 5], ValueError, "0 to 4", "5"),
        ("lengths", torch.tensor([-1, 4]), ValueError, "0 to 4", "-1"),
        ("lengths", [4], ValueError, "[2]", "[1]"),
        ("lengths", 4, TypeError, "a tensor or a sequence", "4"),
        ("lengths", [4.0, 2.5], TypeError, "torch.int64", "torch.float32"),
        ("reset", torch.zeros(4, 2), TypeError, "torch.bool", "torch.float32"),
        ("reset", torch.zeros(2, 4).bool(), ValueError, "[4, 2]", "[2, 4]"),
        ("reset", torch.zeros(4, 2).bool().to("meta"), ValueError, "device cpu", "meta"),
        ("state", (INPUT, INPUT), TypeError, "an RNNState", "tuple"),
    ],
)
def test_arguments(method, name, value, error, expected, got):
    with refuses(error, name, expected, got):
        getattr(make_rnn("ntm"), method)(**{"input": INPUT, name: value})


def test_step_takes_one_step():
    with refuses(ValueError, "input", "[B, 3]", "[4, 2, 3]"):
        make_rnn("ntm").step(INPUT)
    with refuses(ValueError, "reset", "[2]", "[1, 2]"):
        make_rnn("ntm").step(INPUT[0], reset=torch.zeros(1, 2).bool())


def test_packed_sequence_has_its_own_lengths():
    with pytest.raises(ValueError, match="lengths: expected None, as a PackedSequence"):
        make_rnn("ntm")(pack_padded_sequence(INPUT, [4, 2]), lengths=[4, 2])


@pytest.mark.parametrize("steps", [0, 4])
def test_state_of_another_batch_size(steps):
    rnn = make_rnn("ntm")
    with refuses(ValueError, "state", "batch size 2", "3"):
        rnn(INPUT[:steps], rnn.initial_state(3))


@pytest.mark.parametrize(
    ("options", "error", "name", "expected", "got"),
    [
        ({"memory": "lrua"}, TypeError, "state.memory", "NTMState", "LRUAState"),
        ({"memory": None}, TypeError, "state.memory", "NTMState", "NoneType"),
        ({"memory": make_memory("ntm", 8)}, ValueError, "state.memory.contents", "7, 3]", "8, 3]"),
        ({"controller": "gru"}, ValueError, "state.controller", "[2]", "[1]"),
        ({"controller": "own"}, ValueError, "state.controller", "[2]", "dict"),
        ({"num_layers": 2}, ValueError, "state.controller", "[2]", "[2, 2]"),
        ({"dtype": torch.float64}, TypeError, "state.memory.contents", "float32", "float64"),
        ({"device": "meta"}, ValueError, "state.memory.contents", "device cpu", "meta"),
    ],
)
def test_state_of_another_model(options, error, name, expected, got):
    state = make_rnn(**{"memory": "ntm", **options}).initial_state(2)
    with refuses(error, name, expected, got):
        make_rnn("ntm")(INPUT, state)


def test_state_of_another_hidden_size():
    state = MemoryAugmentedRNN(3, 6, memory=None).initial_state(2)
    with refuses(ValueError, "state.controller", "[2, 5]", "[2, 6]"):
        make_rnn(None)(INPUT, state)


def test_state_with_a_memory_for_a_model_without():
    with refuses(TypeError, "state.memory", "None", "NTMState"):
        make_rnn(None)(INPUT, make_rnn("ntm").initial_state(2))


def test_own_controllers_state_of_another_batch_size():
    rnn = make_rnn("ntm", controller="own")
    state = dataclasses.replace(rnn.initial_state(2), controller=rnn.controller.initial_state(1))
    with refuses(ValueError, "state.controller", "[2, ·]", "[1, 5]"):
        rnn(INPUT, state)


def test_own_controller_needs_an_initial_state():
    with refuses(TypeError, "controller", "initial_state(batch_size)", "LSTMCell"):
        make_rnn("ntm", controller=nn.LSTMCell(9, 5))


@pytest.mark.parametrize(
    ("result", "error", "name", "expected", "got"),
    [
        (torch.zeros(2, 5), TypeError, "controller.forward", "(output, state)", "Tensor"),
        ((torch.zeros(2, 6), None), ValueError, "the controller's output", "[2, 5]", "[2, 6]"),
    ],
)
def test_own_controllers_result(result, error, name, expected, got):
    rnn = make_rnn("ntm", controller="own")
    rnn.controller.forward = lambda input, state: result
    with refuses(error, name, expected, got):
        rnn(random_input())
