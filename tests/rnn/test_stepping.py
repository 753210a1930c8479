"""`step`, `trace` and calls on pieces all equal one call on the whole sequence."""

import pytest
import torch

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.models import (
    OUTPUT_SIZE,
    SLOTS,
    any_memory,
    each_memory,
    make_rnn,
    masked_inputs,
    random_input,
    sequence_inputs,
    with_gradients,
)


@any_memory
def test_stepping_equals_the_sequence(kind, any_backend, device, runs_on):
    rnn = make_rnn(kind, backend=any_backend, device=device)
    input, start = sequence_inputs(rnn).values()
    reset = torch.tensor([[0, 0], [0, 0], [1, 0]], device=device).bool()
    outputs, state = [], start
    with runs_on(any_backend):
        for x, is_first in zip(input, reset, strict=True):
            output, state = rnn.step(x, state, reset=is_first)
            outputs.append(output)
        stepped = with_gradients((torch.stack(outputs), state), rnn)
    assert_trees_close(stepped, with_gradients(rnn(input, start, reset=reset), rnn))


@each_memory
def test_streaming_with_no_gradients(kind, any_backend, device):
    rnn, input = make_rnn(kind, backend=any_backend, device=device), random_input(device=device)
    state = None
    with torch.no_grad():
        for x in input:
            output, state = rnn.step(x, state)
    expected, expected_state = rnn(input)
    assert_trees_close((output, state), (expected[-1], expected_state))


@each_memory
def test_trace_gives_each_steps_weights(kind, any_backend, device):
    rnn = make_rnn(kind, backend=any_backend, device=device).requires_grad_(False)
    inputs = sequence_inputs(rnn)
    trace = rnn.trace(**inputs)
    assert_trees_close((trace.output, trace.state), rnn(**inputs))
    _, after_two = rnn(inputs["input"][:2], inputs["state"])
    assert_trees_close(trace.read_weights[1], after_two.memory.read_weights)
    assert_trees_close(trace.write_weights[1], after_two.memory.write_weights)


@each_memory
def test_trace_follows_batch_first_and_is_zero_at_padding(kind):
    rnn = make_rnn(kind, batch_first=True)
    inputs = masked_inputs(rnn)
    inputs |= {name: inputs[name].transpose(0, 1) for name in ("input", "reset")}
    trace = rnn.trace(**inputs)
    assert_trees_close((trace.output, trace.state), rnn(**inputs))
    is_real = torch.arange(4) < inputs["lengths"][:, None]
    assert trace.read_weights.shape == (3, 4, 2, SLOTS)
    assert_trees_close(trace.read_weights.sum(-1).mean(-1), is_real.float())
    assert trace.write_weights.flatten(2).any(-1).equal(is_real)


@pytest.mark.parametrize(
    ("kind", "weights_shape"), [("ntm", (2, SLOTS)), ("lrua", (2, SLOTS)), (None, (0, 0))]
)
@pytest.mark.parametrize("leading", [(3, 2), (3,), (0, 2), (3, 0)])
def test_trace_shapes(kind, weights_shape, leading):
    rnn = make_rnn(kind)
    trace = rnn.trace(torch.randn(*leading, rnn.input_size))
    assert trace.output.shape == (*leading, OUTPUT_SIZE)
    assert trace.read_weights.shape == (*leading, *weights_shape)


@any_memory
@pytest.mark.parametrize("controller", ["lstm", "own"])
def test_no_steps_leave_the_state_unchanged(kind, controller, any_backend, device):
    rnn = make_rnn(kind, controller=controller, backend=any_backend, device=device)
    inputs = sequence_inputs(rnn, steps=0)
    output, state = rnn(**inputs)
    assert output.shape == (0, 2, OUTPUT_SIZE)
    assert_trees_equal(state, inputs["state"])
    assert_trees_equal(rnn(inputs["input"], lengths=[0, 0])[1], rnn.initial_state(2))


@any_memory
@pytest.mark.parametrize("lengths", [None, []])
def test_empty_batch(kind, lengths, any_backend, device):
    rnn = make_rnn(kind, backend=any_backend, device=device)
    (output, state), grads = with_gradients(rnn(random_input(3, 0, device), lengths=lengths), rnn)
    assert output.shape == (3, 0, OUTPUT_SIZE)
    assert_trees_equal(state, rnn.initial_state(0))
    assert not any(grad.any() for grad in grads)
