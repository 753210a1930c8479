"""`step(inplace=True)` overwrites only what such a step made."""

import dataclasses
import io

import pytest
import torch

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.models import (
    each_controller,
    each_memory,
    make_memory,
    make_rnn,
    sequence_inputs,
)


def started(kind, **options):
    """A model, inputs, and a state that a step in place has just returned."""
    rnn = make_rnn(make_memory(kind, 70, 5), **options)
    input, state = sequence_inputs(rnn, 4).values()
    with torch.no_grad():
        for x in input[:3]:
            _, state = rnn.step(x, state, inplace=True)
    return rnn, input, state


def with_contents(state, contents):
    return dataclasses.replace(state, memory=dataclasses.replace(state.memory, contents=contents))


@each_memory
@each_controller
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_equals_other_steps_and_copies_once(kind, options, mode):
    rnn = make_rnn(make_memory(kind, 130, 5), **options)
    input, given = sequence_inputs(rnn, 6).values()
    before, state, expected, addresses = given.map(torch.clone), given, given, set()
    with mode():
        for t, x in enumerate(input):
            reset = torch.tensor([t == 4, False]) if t > 2 else None
            output, state = rnn.step(x, state, reset=reset, inplace=True)
            wanted, expected = rnn.step(x, expected, reset=reset)
            assert_trees_close((output, state), (wanted, expected))
            addresses.add(state.memory.contents.data_ptr())
    assert len(addresses) == 1
    assert_trees_equal(given, before)


@each_memory
@pytest.mark.parametrize(
    "alias", [torch.nn.Parameter, torch.Tensor.requires_grad_, lambda x: x[:], torch.Tensor.detach]
)
def test_what_was_made_of_its_result_is_not_overwritten(kind, alias):
    rnn, input, state = started(kind)
    contents = alias(state.memory.contents)
    before = contents.clone()
    with torch.no_grad():
        rnn.step(input[3], with_contents(state, contents), inplace=True)
    assert contents.equal(before)


@each_memory
def test_its_state_serves_like_any_other(kind):
    rnn, input, state = started(kind)
    plain = state.map(lambda x: x.clone(memory_format=torch.contiguous_format))
    torch.save(state, file := io.BytesIO())
    assert_trees_equal(torch.load(io.BytesIO(file.getvalue())), plain)
    assert_trees_close(rnn(input, state), rnn(input, plain))
    with torch.no_grad():
        rnn.step(input[3], state)
    assert_trees_equal(state, plain)


@each_memory
def test_a_backward_pass_that_needs_an_overwritten_memory_raises(kind):
    rnn, input, state = started(kind)
    output, _ = rnn(input, state)
    with torch.no_grad():
        rnn.step(input[3], state, inplace=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@each_memory
@torch.no_grad()
def test_a_row_recovers_once_its_nan_is_overwritten(kind):
    rnn, input, state = started(kind)
    clean = state.map(torch.clone)
    _, state = rnn.step(torch.full_like(input[3], torch.nan), state, inplace=True)
    state = with_contents(clean, state.memory.contents.copy_(clean.memory.contents))
    assert_trees_close(rnn.step(input[3], state, inplace=True), rnn.step(input[3], clean))


@pytest.mark.parametrize("options", [{"backend": "reference"}, {"dtype": torch.float64}, {}])
@pytest.mark.parametrize("kind", ["lrua", None])
@torch.no_grad()
def test_any_model_takes_it_from_any_start(kind, options):
    rnn = make_rnn(kind, **options)
    input = torch.randn(2, 3, dtype=options.get("dtype"))
    assert_trees_close(rnn.step(input, inplace=True), rnn.step(input))


def test_it_is_refused_with_gradients():
    rnn, input, state = started("ntm")
    with pytest.raises(RuntimeError, match=r"inplace: expected torch.no_grad\(\)"):
        rnn.step(input[3], state, inplace=True)


@each_memory
@pytest.mark.parametrize("start", [lambda rnn: None, lambda rnn: rnn.initial_state(2)])
@torch.no_grad()
def test_a_preloaded_tensor_is_kept_even_if_such_a_step_filled_it(kind, start):
    rnn, input, state = started(kind)
    rnn.memory.initial_state, before = lambda *_: state.memory, state.memory.map(torch.clone)
    rnn.step(input[3], start(rnn), inplace=True)
    assert_trees_equal(state.memory, before)
