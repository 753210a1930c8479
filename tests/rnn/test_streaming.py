"""`step` with no gradients, which takes a prepared launch on the CPU, equals the general way."""

import pytest
import torch

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.errors import refuses
from tests.support.models import (
    each_controller,
    each_memory,
    make_memory,
    make_rnn,
    sequence_inputs,
)
from tests.support.tensors import each_layout, map_floats
from tritonmem import MemoryAugmentedRNN
from tritonmem.execution.repeated import repeat_step


def one_step(rnn, batch=2):
    input, state = sequence_inputs(rnn, 1, batch).values()
    return {"input": input[0], "state": state}


def assert_same_without_gradients(rnn, inputs):
    for _ in ("checks", "prepares", "repeats"):
        torch.manual_seed(1)
        with torch.no_grad():
            found = rnn.step(**inputs)
        torch.manual_seed(1)
        assert_trees_close(found, rnn.step(**inputs))


@each_memory
@each_controller
@pytest.mark.parametrize("reset", [None, torch.tensor([False, True, False])], ids=["run", "reset"])
def test_controllers(kind, options, reset):
    rnn = make_rnn(make_memory(kind, 70, 19), **options)
    assert_same_without_gradients(rnn, {**one_step(rnn, batch=3), "reset": reset})
    with torch.no_grad():
        repeated = repeat_step(rnn, **one_step(rnn, 3), reset=reset, overwrite=False)
    assert (repeated is None) == (options.get("controller") == "own")


@each_layout
def test_layouts(layout):
    rnn = make_rnn("ntm")
    assert_same_without_gradients(rnn, map_floats(layout, one_step(rnn)))


def test_dropout_in_training_mode():
    rnn = make_rnn("ntm", num_layers=2, dropout=0.5)
    assert_same_without_gradients(rnn, one_step(rnn))


def test_changes_to_the_model_between_steps_count():
    rnn = make_rnn("ntm")
    inputs = one_step(rnn)
    assert_same_without_gradients(rnn, inputs)
    rnn.reset_parameters()
    assert_same_without_gradients(rnn, inputs)
    rnn.output.register_forward_hook(lambda _, arguments, output: 2 * output)
    assert_same_without_gradients(rnn, inputs)


@each_memory
@torch.inference_mode()
def test_later_steps_leave_earlier_results_alone(kind):
    rnn = make_rnn(kind)
    input, state = one_step(rnn).values()
    results = rnn.step(input, state)
    before = map_floats(torch.clone, (state, results))
    rnn.step(input, rnn.step(input, results[1])[1])
    assert_trees_equal((state, results), before)


@each_memory
@torch.no_grad()
def test_reset_recovers_a_row_from_nan(kind):
    rnn = make_rnn(kind)
    input, state = one_step(rnn).values()
    state = map_floats(lambda x: x.fill_(torch.nan), state)
    assert_trees_close(rnn.step(input, state, reset=torch.ones(2).bool()), rnn.step(input))


@torch.no_grad()
def test_arguments_are_still_checked():
    rnn = make_rnn("ntm")
    input, state = one_step(rnn).values()
    rnn.step(input, state)
    rnn.step(input, state, reset=torch.ones(2).bool())
    with refuses(ValueError, "state", "batch size 1", "2"):
        rnn.step(input[:1], state)
    with refuses(ValueError, "input", "[B, 3]", "[2, 4]"):
        rnn.step(torch.zeros(2, 4), state)
    with refuses(ValueError, "reset", "[2]", "[1]"):
        rnn.step(input, state, reset=torch.ones(1).bool())


@each_memory
@torch.no_grad()
def test_any_byte_but_zero_in_a_reset_is_true(kind):
    rnn = make_rnn(kind)
    input, state = one_step(rnn, batch=4).values()
    flags = torch.tensor([0, 1, 2, 255], dtype=torch.uint8)
    reset, expected = flags.view(torch.bool), rnn.step(input, state, reset=flags != 0)
    assert_trees_equal(rnn.step(input, state, reset=reset), expected)
    assert_trees_close(rnn(input[None], state, reset=reset[None])[1], expected[1])


@pytest.mark.parametrize("controller", ["lstm", "gru"])
def test_threads_share_a_wide_controllers_product(controller):
    rnn, threads = (
        MemoryAugmentedRNN(3, 300, memory=make_memory("ntm"), controller=controller),
        torch.get_num_threads(),
    )
    inputs = one_step(rnn)
    torch.set_num_threads(2)
    try:
        found = rnn.step(**inputs)
    finally:
        torch.set_num_threads(threads)
    rnn.backend = "reference"
    assert_trees_close(found, rnn.step(**inputs))


@each_memory
def test_a_large_memory_whose_buffers_come_with_each_call(kind):
    rnn = make_rnn(make_memory(kind, 6000))
    assert_same_without_gradients(rnn, one_step(rnn))
