"""The controllers and the wiring around them, against PyTorch's own layers."""

import pytest
import torch
from torch import nn

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.models import (
    HIDDEN_SIZE,
    INPUT_SIZE,
    each_memory,
    make_rnn,
    random_input,
    sequence_inputs,
    with_gradients,
)


@pytest.fixture(autouse=True)
def _exact_cudnn(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # its RNNs default to TF32


@pytest.mark.parametrize("num_layers", [1, 2])
@pytest.mark.parametrize(
    ("controller", "options"),
    [("lstm", {}), ("gru", {}), ("rnn", {}), ("rnn", {"nonlinearity": "relu"})],
)
def test_equals_torch(controller, options, num_layers, any_backend, device, runs_on):
    options = {"num_layers": num_layers, "device": device, **options}
    rnn = make_rnn(None, controller=controller, backend=any_backend, **options)
    theirs = getattr(nn, controller.upper())(INPUT_SIZE, HIDDEN_SIZE, **options)
    theirs.load_state_dict(rnn.controller.state_dict())
    input, state = sequence_inputs(rnn).values()

    def stacked(state):
        parts = tuple(map(torch.stack, zip(*state.controller, strict=True)))
        return parts if controller == "lstm" else parts[0]

    with runs_on(any_backend):
        output, final = rnn(input, state)
        found = with_gradients((output, stacked(final)), rnn.controller)
    hidden, their_final = theirs(input, stacked(state))
    assert_trees_close(found, with_gradients((rnn.output(hidden), their_final), theirs))
    assert final.reads.shape == (2, 0, 0)
    assert final.memory is None


@pytest.mark.parametrize("nonlinearity", ["tanh", "relu"])
def test_feedforward_is_a_linear_layer_and_activation_per_layer(nonlinearity, any_backend, device):
    options = {"controller": "feedforward", "nonlinearity": nonlinearity, "num_layers": 2}
    rnn = make_rnn(None, backend=any_backend, device=device, **options)
    layers, activation, input = (
        rnn.controller,
        getattr(torch, nonlinearity),
        random_input(3, 2, device),
    )
    hidden = activation(input @ layers.weight_ih_l0.T + layers.bias_ih_l0)
    hidden = activation(hidden @ layers.weight_ih_l1.T + layers.bias_ih_l1)
    output, state = rnn(input)
    assert_trees_close(with_gradients(output, rnn), with_gradients(rnn.output(hidden), rnn))
    assert state.controller == ((), ())


@each_memory
def test_wiring_of_controller_memory_and_output(kind, any_backend, device):
    rnn = make_rnn(kind, backend=any_backend, device=device)
    lstm = nn.LSTM(INPUT_SIZE + rnn.memory.read_size, HIDDEN_SIZE, device=device)
    lstm.load_state_dict(rnn.controller.state_dict())
    input = random_input(device=device)

    reads = torch.zeros(2, rnn.memory.read_size, device=device)
    lstm_state, memory_state, expected = None, None, []
    for x in input:
        (hidden,), lstm_state = lstm(torch.cat([x, reads], 1)[None], lstm_state)
        reads, memory_state = rnn.memory(rnn.interface(hidden), memory_state)
        reads = reads.flatten(1)
        expected.append(rnn.output(torch.cat([hidden, reads], 1)))
    assert_trees_close(rnn(input)[0], torch.stack(expected))


@each_memory
def test_own_controller_keeps_its_state_through_padding_and_resets(kind, any_backend, device):
    rnn = make_rnn(kind, controller="own", backend=any_backend, device=device)
    reset = torch.tensor([[0, 0, 0], [0, 1, 0], [0, 0, 1]], device=device).bool()
    _, state = rnn(random_input(3, 3, device), lengths=[3, 3, 1], reset=reset)
    assert state.controller["steps"].tolist() == [3, 2, 1]
    assert state.select([2, 2]).detach().controller["steps"].tolist() == [1, 1]


@pytest.mark.parametrize("nothing", [None, ()])
def test_own_controller_may_have_no_state(nothing):
    class Stateless(nn.Linear):
        def initial_state(self, batch_size):
            return nothing

        def forward(self, input, state):
            return super().forward(input), state

    rnn, input = make_rnn(None, controller=Stateless(INPUT_SIZE, HIDDEN_SIZE)), random_input()
    output, state = rnn(input, rnn.initial_state(2), lengths=[3, 3])
    assert_trees_equal(output, rnn(input)[0])
    assert state.controller == nothing
