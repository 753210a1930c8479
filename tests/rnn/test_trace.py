"""`trace` gives the scan's own record of the heads' weights, and takes their gradient."""

import io

import pytest
import torch

from tests.support.bound import assert_matches_reference, assert_trees_close, mix
from tests.support.models import (
    each_controller,
    each_memory,
    make_memory,
    make_rnn,
    masked_inputs,
    random_input,
    sequence_inputs,
    with_gradients,
)

CPU = torch.device("cpu")


def trace(rnn, **inputs):
    return rnn.trace(**inputs)


@each_memory
@each_controller
@pytest.mark.parametrize("inputs", [lambda rnn: sequence_inputs(rnn, 7), masked_inputs])
def test_values_and_gradients_in_one_pass_each_way(kind, options, inputs, runs_on):
    rnn = make_rnn(make_memory(kind, 70, 5), **options)
    with runs_on("numba") as calls:
        assert_matches_reference(rnn, inputs(rnn), "numba", CPU, trace)
    assert [name.removeprefix("chain_") for name in calls] == ["forward", "backward"]


@each_memory
@pytest.mark.parametrize("name", ["read_weights", "write_weights"])
def test_a_loss_on_one_kind_of_weights_equals_that_on_single_steps(kind, name):
    rnn = make_rnn(kind)
    input, state = sequence_inputs(rnn, 5).values()
    found, weights = getattr(rnn.trace(input, state), name), []
    for x in input:
        _, state = rnn.step(x, state)
        weights.append(getattr(state.memory, name))
    assert_trees_close(with_gradients(found, rnn), with_gradients(torch.stack(weights), rnn))


@each_memory
def test_second_derivatives(kind):
    def use(rnn, **inputs):
        return torch.autograd.grad(mix(rnn.trace(**inputs)), inputs["input"], create_graph=True)

    rnn = make_rnn(kind)
    assert_matches_reference(rnn, masked_inputs(rnn), "numba", CPU, use)


@each_memory
def test_compiles_whole(kind):
    torch.compiler.reset()
    rnn = make_rnn(kind)
    inputs = masked_inputs(rnn)
    found = torch.compile(rnn.trace, fullgraph=True, backend="aot_eager")(**inputs)
    assert_trees_close(with_gradients(found, rnn), with_gradients(rnn.trace(**inputs), rnn))


@each_memory
def test_a_long_trace_without_gradients_is_the_same_and_holds_its_own_numbers_only(kind):
    rnn, input = make_rnn(make_memory(kind, 300)), random_input(140)
    with torch.no_grad():
        found = rnn.trace(input)
    assert_trees_close(found, rnn.trace(input))
    for weights in found.read_weights, found.write_weights:
        torch.save(weights, file := io.BytesIO())
        assert file.tell() < weights.nbytes + 2000
