"""Common shapes of a training loop."""

import copy

import pytest
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from tests.support.bound import (
    assert_matches_reference,
    assert_trees_close,
    assert_trees_equal,
    mix,
)
from tests.support.models import (
    each_memory,
    make_rnn,
    random_input,
    random_state,
    sequence_inputs,
    with_gradients,
)
from tests.support.tensors import map_floats


@each_memory
def test_truncated_backpropagation(kind, backend, device, runs_on):
    def train(backend):
        rnn = make_rnn(kind, backend=backend, device=device)
        input, state = sequence_inputs(rnn, steps=4).values()
        optimizer = torch.optim.SGD(rnn.parameters(), lr=0.1)
        for window in input.split(2):
            output, state = rnn(window, state.detach())
            optimizer.zero_grad()
            output.square().sum().backward()
            optimizer.step()
        return rnn.state_dict()

    with runs_on(backend):
        assert_trees_close(train(backend), train("reference"))


@each_memory
def test_learned_initial_state_shared_by_the_batch(kind, backend, device, runs_on):
    def from_learned(rnn, input, learned):
        return rnn(input, map_floats(lambda x: x.expand(2, *x.shape[1:]), learned))

    rnn = make_rnn(kind)
    inputs = {"input": random_input(), "learned": random_state(rnn, batch=1)}
    with runs_on(backend):
        assert_matches_reference(rnn, inputs, backend, device, from_learned)


@each_memory
@pytest.mark.parametrize("trained", ["controller.bias_hh_l0", "interface.bias", "output.weight"])
def test_all_other_parameters_frozen(kind, trained, backend, device):
    rnn, input = make_rnn(kind, backend=backend, device=device), random_input(2, 1, device)
    expected = torch.autograd.grad(mix(rnn(input)), rnn.get_parameter(trained))
    rnn.requires_grad_(False).get_parameter(trained).requires_grad_()
    mix(rnn(input)).backward()
    assert_trees_close(tuple(x.grad for x in rnn.parameters() if x.grad is not None), expected)


@each_memory
def test_gradient_passes_through_a_frozen_model(kind, backend, device):
    rnn = make_rnn(kind).requires_grad_(False)
    assert_matches_reference(rnn, sequence_inputs(rnn, steps=2), backend, device)


@each_memory
def test_inference_mode_then_training(kind, backend, device, runs_on):
    rnn, input = make_rnn(kind, backend=backend, device=device), random_input(device=device)
    with runs_on(backend), torch.inference_mode():
        inferred = rnn(input, lengths=[3, 1])
    trained, _ = with_gradients(rnn(input, lengths=[3, 1]), rnn)
    assert_trees_close(inferred, trained)


@each_memory
def test_second_backward_pass_gives_the_same_gradients(kind, backend, device, runs_on):
    rnn = make_rnn(kind, backend=backend, device=device)
    inputs = map_floats(torch.Tensor.requires_grad_, sequence_inputs(rnn, steps=7, batch=1))
    sources = [*tree_leaves(inputs), *rnn.parameters()]
    with runs_on(backend):
        loss = mix(rnn(**inputs))
        first = torch.autograd.grad(loss, sources, retain_graph=True)
        with_gradients(rnn(**sequence_inputs(rnn, steps=2)), rnn)  # reuses any shared scratch
        assert_trees_equal(torch.autograd.grad(loss, sources), first)


@each_memory
def test_gradients_accumulate_and_clip_each_on_its_own(kind):
    """Two parameters that shared one gradient tensor would be added to, or scaled, twice."""
    models = make_rnn(kind), make_rnn(kind, backend="reference")
    input = random_input()
    for rnn in models:
        for _ in range(2):
            rnn(input)[0].sum().backward()
        torch.nn.utils.clip_grad_norm_(rnn.parameters(), 0.5)
    assert_trees_close(*([x.grad for x in rnn.parameters()] for rnn in models))


@each_memory
def test_checkpoint_redraws_the_same_dropout(kind, backend, device, runs_on):
    rnn = make_rnn(kind, num_layers=2, dropout=0.3, backend=backend, device=device)
    inputs = {**sequence_inputs(rnn), "lengths": [3, 2]}
    torch.manual_seed(1)
    expected = with_gradients(rnn(**inputs), rnn)
    torch.manual_seed(1)
    with runs_on(backend) as calls:
        found = with_gradients(checkpoint(rnn, **inputs, use_reentrant=False), rnn)
    assert calls == ["forward", "forward", "backward"]
    assert_trees_equal(found, expected)


@each_memory
def test_reentrant_checkpoint(kind, device):
    rnn = make_rnn(kind, device=device)
    plain, input = copy.deepcopy(rnn), random_input(device=device).requires_grad_()
    mix(plain(input)[0]).backward()
    mix(checkpoint(lambda x: rnn(x)[0], input, use_reentrant=True)).backward()
    assert_trees_close(*([x.grad for x in model.parameters()] for model in (rnn, plain)))


@each_memory
@pytest.mark.parametrize("controller", ["lstm", "own"])
def test_changing_a_result_in_place_is_harmless_or_raises(kind, controller, any_backend, device):
    rnn = make_rnn(kind, controller=controller, backend=any_backend, device=device)
    inputs, parameters = {"input": random_input(1, 1, device)}, list(rnn.parameters())
    results = rnn(**inputs)
    expected = torch.autograd.grad(mix(results), parameters)
    for index in range(len(tree_leaves(results))):
        results = rnn(**inputs)
        loss = mix(results)
        tree_leaves(results)[index].detach().fill_(7)
        try:
            assert_trees_equal(torch.autograd.grad(loss, parameters), expected)
        except RuntimeError as error:
            if "modified by an inplace operation" not in str(error):
                raise


@each_memory
def test_in_place_operations_on_results_are_differentiated(kind, backend, device):
    def changed_in_place(rnn, **inputs):
        output, state = rnn(**inputs)
        if rnn.backend == "reference":  # whose graph has saved these tensors
            output, state = map_floats(torch.clone, (output, state))
        return output.relu_(), map_floats(lambda x: x.mul_(2), state)

    rnn = make_rnn(kind)
    assert_matches_reference(rnn, sequence_inputs(rnn, 2), backend, device, changed_in_place)


@each_memory
def test_optimizer_step_before_the_backward_pass_raises(kind):
    rnn = make_rnn(kind)
    output, _ = rnn(random_input())
    rnn.interface.weight.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()
