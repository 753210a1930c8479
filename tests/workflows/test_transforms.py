"""`torch.func` and forward-mode AD on the default back end, against the kernels' backward pass."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian

from tests.support.bound import assert_trees_close
from tests.support.models import KINDS, make_memory, make_rnn, random_input, step_inputs
from tests.support.tensors import to


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=["model", "own_controller", "memory"])
def problem(request, kind, device):
    """A function from one tensor to one tensor, and an input for it."""
    if request.param == "memory":
        memory = make_memory(kind)
        interface, state = to(step_inputs(memory, batch=1), device).values()
        return lambda x: memory(x, state)[0], interface
    rnn = make_rnn(kind, controller="lstm" if request.param == "model" else "own", device=device)
    return lambda x: rnn(x, lengths=[2])[0], random_input(3, 1, device)


def forward_mode(function, input):
    def column(tangent):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(input, tangent))).tangent

    tangents = torch.eye(input.numel(), device=input.device).view(-1, *input.shape)
    return torch.stack([column(x) for x in tangents], -1).unflatten(-1, input.shape)


JACOBIANS = {
    "vmap_of_vjp": lambda function, input: func.jacrev(function)(input),
    "vmap_of_jvp": lambda function, input: func.jacfwd(function)(input),
    "batched_gradients": lambda function, input: jacobian(function, input, vectorize=True),
    "dual_tensors": forward_mode,
}


@pytest.mark.parametrize("method", JACOBIANS.values(), ids=JACOBIANS)
def test_jacobian(method, problem):
    expected = jacobian(*problem)
    assert expected.any()
    assert_trees_close(method(*problem), expected)


def test_hessian(problem):
    function, input = problem
    expected = torch.autograd.functional.hessian(lambda x: function(x).sum(), input)
    assert expected.any()
    assert_trees_close(func.hessian(lambda x: function(x).sum())(input), expected)


def test_vmap_over_the_backward_pass_of_kernels(problem):
    function, input = problem
    output = function(input.requires_grad_())

    def backward(grad):
        return torch.autograd.grad(output, input, grad, retain_graph=True)[0]

    grads = torch.randn(2, *output.shape, device=input.device)
    assert_trees_close(func.vmap(backward)(grads), torch.stack([backward(x) for x in grads]))


@pytest.mark.filterwarnings("error:There is a performance drop")
def test_per_sample_gradients(kind, device):
    rnn, input = make_rnn(kind, device=device), random_input(device=device)
    parameters, lengths = dict(rnn.named_parameters()), torch.tensor([3, 1], device=device)

    def loss(parameters, sequence, length):
        return func.functional_call(rnn, parameters, sequence, {"lengths": length[None]})[0].sum()

    found = func.vmap(func.grad(loss), in_dims=(None, 1, 0))(parameters, input, lengths)
    for row in range(2):
        own_loss = loss(parameters, input[:, row], lengths[row])
        expected = torch.autograd.grad(own_loss, list(parameters.values()))
        assert_trees_close(tuple(x[row] for x in found.values()), expected)


def test_ensemble(kind, device):
    models, input = [make_rnn(kind, device=device) for _ in "12"], random_input(device=device)
    models[1].reset_parameters()
    stacked, _ = func.stack_module_state(models)
    outputs, states = func.vmap(lambda x: func.functional_call(models[0], x, input))(stacked)
    assert_trees_close(outputs, torch.stack([rnn(input)[0] for rnn in models]))
    assert_trees_close(states.reads[1], models[1](input)[1].reads)
