import pytest
import torch
from torch import nn

from tests.support.bound import assert_trees_close, assert_trees_equal, evaluate, mix
from tests.support.models import (
    any_memory,
    each_memory,
    make_rnn,
    masked_inputs,
    random_input,
    sequence_inputs,
    without_slot_order,
)
from tritonmem import MemoryAugmentedRNN


def test_units_are_dropped_between_layers_and_the_rest_scaled(any_backend, device):
    options = {"controller": "feedforward", "nonlinearity": "relu", "num_layers": 2}
    rnn = MemoryAugmentedRNN(50, 50, memory=None, dropout=0.2, backend=any_backend, **options)
    for name, parameter in rnn.to(device).named_parameters():
        (nn.init.eye_ if "weight" in name else nn.init.zeros_)(parameter)
    torch.manual_seed(0)
    output, _ = rnn(torch.ones(4, 10, 50, device=device))
    assert output.unique().tolist() == [0, 1.25]
    assert output.mean().item() == pytest.approx(1, abs=0.05)
    assert not output[0].equal(output[1])


def test_recurrent_state_is_not_dropped_as_in_torch(any_backend, device):
    rnn = make_rnn(None, num_layers=2, dropout=1.0, backend=any_backend, device=device)
    lstm = nn.LSTM(rnn.input_size, rnn.hidden_size, num_layers=2, dropout=1.0)
    lstm.load_state_dict(rnn.controller.state_dict())
    input = random_input()
    _, state = rnn(input.to(device))
    _, (h, c) = lstm(input)
    assert_trees_close(state.to("cpu").controller, tuple(zip(h, c, strict=True)))


@each_memory
def test_off_in_evaluation_and_when_set_to_zero(kind):
    rnn, input = make_rnn(kind, num_layers=2, dropout=0.5), random_input()
    expected = make_rnn(kind, num_layers=2)(input)
    assert not rnn(input)[0].equal(expected[0])
    assert_trees_equal(rnn.eval()(input), expected)
    rnn.train().dropout = 0
    assert_trees_equal(rnn(input), expected)


@any_memory
@pytest.mark.parametrize("draw_inputs", [sequence_inputs, masked_inputs])
def test_kernels_match_the_reference_under_one_seed(kind, draw_inputs, backend, device, runs_on):
    def seeded(rnn, **inputs):
        torch.manual_seed(3)
        return without_slot_order(rnn(**inputs))

    rnn = make_rnn(kind, num_layers=3, dropout=0.4)  # two gaps, each with its own mask
    inputs = draw_inputs(rnn)
    with runs_on(backend):
        found = evaluate(rnn, inputs, backend, device, seeded)
    expected = evaluate(rnn, inputs, "reference", device, seeded)
    assert_trees_close(found, expected)


@each_memory
def test_differentiable_backward_pass_uses_the_same_masks(kind, backend, device):
    rnn = make_rnn(kind, num_layers=2, dropout=0.4, backend=backend, device=device)
    loss, parameters = mix(rnn(**sequence_inputs(rnn))), list(rnn.parameters())
    differentiable = torch.autograd.grad(loss, parameters, create_graph=True)
    assert_trees_close(differentiable, torch.autograd.grad(loss, parameters))
