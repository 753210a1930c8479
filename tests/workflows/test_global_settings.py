"""PyTorch's process-wide settings and tensor subclasses change no result, and are not changed."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.models import KINDS, make_rnn, random_input


@pytest.fixture(params=KINDS)
def train(request, backend, device):
    """A training step on a fixed input, which returns its results and gradients."""
    rnn = make_rnn(request.param, backend=backend, device=device)
    fixed = random_input(2, 2, device)

    def train(wrap=lambda x: x):
        output, state = rnn(wrap(fixed), lengths=[2, 1])
        return output, state, torch.autograd.grad(output.square().sum(), list(rnn.parameters()))

    return train


def test_default_device(train):
    with torch.device("meta"):
        found = train()
    assert_trees_equal(found, train())


def test_default_dtype(train):
    torch.set_default_dtype(torch.float64)
    try:
        found = train()
    finally:
        torch.set_default_dtype(torch.float32)
    assert_trees_equal(found, train())


def test_random_state_is_left_as_it_was(train):
    before = torch.get_rng_state()
    train()
    assert torch.get_rng_state().equal(before)


def test_dispatch_mode(train, backend, runs_on):
    with runs_on(backend), FlopCounterMode(display=False):
        found = train()
    assert_trees_close(found, train())  # its global module hooks take the model step by step


def test_hooks_on_saved_tensors(train):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        found = train()
    assert_trees_equal(found, train())


def test_tensor_subclass(train):
    class Tagged(torch.Tensor):
        pass

    found = train(lambda x: x.as_subclass(Tagged))
    assert type(found[0]) is Tagged
    assert_trees_equal(found, train())
