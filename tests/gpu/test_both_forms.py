"""Models as one launch a sequence and as a loop of launches, against the float64 reference."""

import pytest
import torch

from tests.support.bound import (
    assert_matches_reference,
    assert_trees_close,
    assert_trees_equal,
    evaluate,
)
from tests.support.models import (
    INPUT_SIZE,
    each_memory,
    make_memory,
    make_rnn,
    masked_inputs,
    sequence_inputs,
    without_slot_order,
)
from tritonmem import MemoryAugmentedRNN, NTMMemory
from tritonmem_kernels.gpu.forms import MULTIPROCESSORS, WHOLE, Form, choose_form

SLOTS, WIDTH = 19, 5  # when tiled: three programs, the last with part of a tile
in_each_form = pytest.mark.usefixtures("each_form")


def small_rnn(kind, **options):
    return make_rnn(make_memory(kind, SLOTS, WIDTH), **options)


@in_each_form
@each_memory
def test_replay_with_resets_and_padding(kind, device):
    rnn = small_rnn(kind)
    reset = torch.zeros(5, 3, dtype=torch.bool)  # in segments of three steps and two
    reset[1, 0] = reset[0, 2] = True
    inputs = {**sequence_inputs(rnn, 5, 3), "lengths": torch.tensor([5, 0, 2]), "reset": reset}
    assert_matches_reference(rnn, inputs, "triton", device)


@in_each_form
@each_memory
def test_a_loss_through_the_trace(kind, device):
    rnn = small_rnn(kind)
    reset = torch.tensor([[False, False], [False, False], [True, False]])
    inputs = {**sequence_inputs(rnn, 3, 2), "lengths": torch.tensor([3, 1]), "reset": reset}
    assert_matches_reference(rnn, inputs, "triton", device, MemoryAugmentedRNN.trace)


@in_each_form
@each_memory
@torch.no_grad()
def test_steps_in_place(kind, device):
    rnn = small_rnn(kind, backend="triton").to(device)
    input, given = sequence_inputs(rnn, steps=2, batch=1).values()
    contents, expected = given.memory.contents.clone(), rnn(input, given)
    first, state = rnn.step(input[0], given, inplace=True)
    address = state.memory.contents.data_ptr()
    second, state = rnn.step(input[1], state, inplace=True)
    assert_trees_close((torch.stack([first, second]), state), expected)
    assert state.memory.contents.data_ptr() == address
    assert torch.equal(given.memory.contents, contents)


@in_each_form
@each_memory
def test_inference_equals_the_training_pass(kind, device):
    rnn = small_rnn(kind, backend="triton").to(device)
    inputs = sequence_inputs(rnn, steps=4, batch=1)
    recorded = rnn(**inputs)
    with torch.no_grad():
        assert_trees_equal(rnn(**inputs), recorded)


@in_each_form
@pytest.mark.parametrize(
    "options",
    [
        {"controller": "gru", "num_layers": 2},
        {"controller": "rnn", "nonlinearity": "relu"},
        {"controller": "feedforward", "num_layers": 2},
    ],
    ids=lambda options: options["controller"],
)
def test_other_controllers(options, device):
    rnn = small_rnn("lrua", **options)
    assert_matches_reference(rnn, sequence_inputs(rnn, steps=2, batch=1), "triton", device)


@in_each_form
def test_dropout_between_stacked_layers(device):
    def seeded(rnn, **inputs):
        torch.manual_seed(3)
        return without_slot_order(rnn(**inputs))

    rnn = small_rnn("lrua", num_layers=3, dropout=0.4)
    inputs = masked_inputs(rnn)
    found = evaluate(rnn, inputs, "triton", device, seeded)
    assert_trees_close(found, evaluate(rnn, inputs, "reference", device, seeded))


@in_each_form
@each_memory
def test_a_reset_clears_nan(kind, device):
    """A tile in registers has padding, which the NaN reaches too."""
    rnn = small_rnn(kind, backend="triton").to(device)
    input, reset = torch.randn(3, 1, INPUT_SIZE), torch.tensor([[False], [True], [False]])
    input[0] = torch.nan
    with torch.no_grad():
        output, _ = rnn(input.to(device), reset=reset.to(device))
        assert_trees_close(output[1:], rnn(input[1:].to(device))[0])


@pytest.mark.parametrize(("hidden_size", "whole"), [(150, True), (370, False)])
def test_controllers_wider_than_a_program(hidden_size, whole, device, no_races, launches):
    rnn = MemoryAugmentedRNN(INPUT_SIZE, hidden_size, memory=NTMMemory(7, 3))
    assert_matches_reference(rnn, sequence_inputs(rnn, steps=2, batch=1), "triton", device)
    assert {launch["STRETCH"].whole for launch in launches} == {whole}


@pytest.mark.parametrize("memory", ["ntm", "lrua", None])
def test_a_default_model_takes_one_launch_each_way(memory, device, launches):
    rnn = MemoryAugmentedRNN(INPUT_SIZE, 20, memory=memory, backend="triton", device=device)
    output, state = rnn(torch.randn(2, 1, INPUT_SIZE, device=device))
    output.sum().backward()
    rnn.step(torch.randn(1, INPUT_SIZE, device=device), state)
    kernels = [launch["kernel"] for launch in launches]
    assert kernels == ["forward_kernel", "backward_kernel", "forward_kernel"]


@pytest.mark.parametrize(
    ("rows", "parts", "layer_weights", "interface_weights", "expected"),
    [
        (16, 1, [48_000], 9_200, WHOLE),  # copy
        (32, 1, [288_000], 65_600, WHOLE),  # Omniglot
        (MULTIPROCESSORS + 1, 1, [288_000], 65_600, Form(False, False, False)),
        (16, 1, [1_000_000], 46_000, Form(False, False, True)),
        (16, 2, [48_000], 9_200, Form(False, True, True)),
        (16, 1, [100] * 5, 100, Form(False, False, True)),
    ],
)
def test_the_rule(rows, parts, layer_weights, interface_weights, expected):
    assert choose_form(rows, parts, layer_weights, interface_weights) == expected
