"""Autocast and half-precision models compute in float32, and round only the output."""

import copy

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.models import each_memory, make_rnn, random_input
from tests.support.tensors import to

half_precision = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


def with_sum_gradients(results, rnn):
    return results, torch.autograd.grad(results[0].float().sum(), list(rnn.parameters()))


@each_memory
@half_precision
def test_half_precision_model(kind, dtype, any_backend, device, runs_on):
    rnn = make_rnn(kind, backend=any_backend, device=device)
    rnn = rnn.half() if dtype == torch.float16 else rnn.bfloat16()
    exact, input = copy.deepcopy(rnn).float(), random_input(2, 2, device).to(dtype)
    with runs_on(any_backend):
        found = with_sum_gradients(rnn(input, rnn.initial_state(2)), rnn)
    (output, state), grads = with_sum_gradients(exact(input.float()), exact)
    assert_trees_equal(found, ((output.to(dtype), state), to(grads, dtype)))


@each_memory
@half_precision
def test_autocast(kind, dtype, any_backend, device, runs_on):
    rnn = make_rnn(kind, backend=any_backend, device=device)
    input = random_input(2, 2, device).to(dtype)  # as from a layer before it
    with runs_on(any_backend):
        with torch.autocast(device.type, dtype):
            results = rnn(input)
        found = with_sum_gradients(results, rnn)
    (output, state), grads = with_sum_gradients(rnn(input.float()), rnn)
    assert_trees_equal(found, ((output.to(dtype), state), grads))


@each_memory
@pytest.mark.parametrize("create_graph", [False, True])
def test_backward_pass_inside_autocast_stays_in_float32(kind, create_graph, backend, device):
    rnn, input = make_rnn(kind, backend=backend, device=device), random_input(2, 2, device)
    _, expected = with_sum_gradients(rnn(input), rnn)
    with torch.autocast(device.type, torch.bfloat16):
        loss = rnn(input)[0].float().sum()
        found = torch.autograd.grad(loss, list(rnn.parameters()), create_graph=create_graph)
    assert_trees_close(found, expected)


@each_memory
@half_precision
@pytest.mark.parametrize("input_dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("steps", [0, 2])
def test_half_precision_model_under_autocast(kind, dtype, input_dtype, steps, device):
    rnn = make_rnn(kind, device=device, dtype=dtype)
    with torch.autocast(device.type, torch.bfloat16):
        output, state = rnn(random_input(steps, 2, device).to(input_dtype))
    assert output.dtype == torch.bfloat16
    assert {x.dtype for x in tree_leaves(state)} == {torch.float32}


@each_memory
def test_overflowed_gradient_reaches_the_parameters(kind, backend, device):
    """A `GradScaler` looks for it there, to skip the step."""
    rnn = make_rnn(kind, backend=backend, device=device)
    output, _ = rnn(random_input(2, 2, device))
    (torch.inf * output[-1, 0, 0]).backward()
    assert not any(x.grad.isfinite().all() for x in rnn.parameters())


@each_memory
def test_autocast_leaves_a_float64_model_alone(kind):
    rnn, input = make_rnn(kind).double(), random_input().double()
    with torch.autocast("cpu", torch.bfloat16):
        found = rnn(input)
    assert_trees_equal(found, rnn(input))


@each_memory
@half_precision
@pytest.mark.parametrize("autocast", [False, True], ids=["half_model", "autocast"])
def test_memory_stays_in_float32_behind_an_own_controller(kind, dtype, autocast, device):
    rnn, input = make_rnn(kind, controller="own", device=device), random_input(device=device)
    expected, _ = rnn(input.repeat(2, 1, 1))
    if not autocast:
        rnn, input = rnn.to(dtype), input.to(dtype)
    with torch.autocast(device.type, dtype, enabled=autocast):
        output, state = rnn(input, rnn(input, lengths=[3, 3])[1])
    assert {x.dtype for x in tree_leaves((state.reads, state.memory))} == {torch.float32}
    torch.testing.assert_close(output, expected[3:].to(dtype), rtol=0, atol=0.03)
