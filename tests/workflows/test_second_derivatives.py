"""Derivatives of the backward pass, which autograd cannot see inside the kernels."""

import pytest
import torch
from torch.func import functional_call

from tests.support.bound import assert_matches_reference, assert_trees_close, mix
from tests.support.models import (
    any_memory,
    call_without_slot_order,
    each_memory,
    make_rnn,
    masked_inputs,
    sequence_inputs,
)
from tests.support.tensors import to


def gradient_penalty(rnn, **inputs):
    loss = mix(call_without_slot_order(rnn, **inputs))
    (grad,) = torch.autograd.grad(loss.square(), inputs["input"], create_graph=True)
    return grad.square().sum()


def maml(rnn, **inputs):
    parameters = dict(rnn.named_parameters())
    loss = rnn(**inputs)[0].square().mean()
    grads = torch.autograd.grad(loss, list(parameters.values()), create_graph=True)
    adapted = {name: x - grad for (name, x), grad in zip(parameters.items(), grads, strict=True)}
    return functional_call(rnn, adapted, (), inputs)[0]


def penalty_over_two_calls(rnn, input, state):
    """The second call's input and state both derive from the parameters that it also takes."""
    output, state = rnn(input, state)
    loss = mix(rnn(output[..., : rnn.input_size], state))
    return torch.autograd.grad(loss, list(rnn.parameters()), create_graph=True)


@each_memory
@pytest.mark.parametrize("use", [gradient_penalty, maml, penalty_over_two_calls])
def test_against_the_reference(kind, use, backend, device, runs_on):
    rnn = make_rnn(kind)
    with runs_on(backend):
        assert_matches_reference(rnn, sequence_inputs(rnn, steps=2), backend, device, use)


@any_memory
@pytest.mark.parametrize("controller", ["gru", "own"])
def test_with_lengths_and_resets_on_the_default_backend(kind, controller, device):
    rnn = make_rnn(kind, controller=controller)
    assert_matches_reference(rnn, masked_inputs(rnn), "auto", device, gradient_penalty)


@each_memory
def test_reference_against_finite_differences(kind):
    rnn = make_rnn(kind).double()
    state = sequence_inputs(rnn, batch=1)["state"]
    state = to(state, torch.float64)
    input = torch.randn(3, rnn.input_size, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: rnn(x, state)[0], input)
    assert torch.autograd.gradgradcheck(lambda x: rnn(x, state)[0], input)


def test_differentiable_backward_pass_repeats_the_kernels_least_used_slots(backend, device):
    """Left to choose for itself, the reference could break a near tie the other way."""
    rnn = make_rnn("lrua", backend=backend, device=device)
    input, state = sequence_inputs(rnn).values()
    loss, parameters = mix(rnn(input, state)), list(rnn.parameters())
    state.memory.usage.data.neg_()  # behind autograd's back
    differentiable = torch.autograd.grad(loss, parameters, create_graph=True)
    assert_trees_close(differentiable, torch.autograd.grad(loss, parameters))
