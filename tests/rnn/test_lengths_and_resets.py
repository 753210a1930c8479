"""What padding and resets mean, checked against plain calls on pieces of the batch."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support.bound import assert_trees_close, assert_trees_equal, evaluate, mix
from tests.support.models import (
    any_memory,
    each_memory,
    make_rnn,
    masked_inputs,
    random_input,
    sequence_inputs,
)
from tests.support.tensors import map_floats

builtin_and_own = pytest.mark.parametrize("controller", ["lstm", "own"])


@any_memory
@builtin_and_own
def test_each_row_runs_as_if_alone(kind, controller, any_backend, device, runs_on):
    rnn = make_rnn(kind, controller=controller, backend=any_backend, device=device)
    input, start = sequence_inputs(rnn, steps=3, batch=3).values()
    lengths = [1, 3, 0]
    with runs_on("reference" if kind is None and controller == "own" else any_backend):
        output, state = rnn(input, start, lengths=lengths)
    for row, length in enumerate(lengths):
        alone = rnn(input[:length, [row]], start.select([row]))
        assert_trees_close((output[:length, [row]], state.select([row])), alone)
        assert not output[length:, row].any()


@each_memory
@builtin_and_own
def test_nan_in_padding_changes_nothing(kind, controller, any_backend, device):
    rnn = make_rnn(kind, controller=controller)
    inputs = masked_inputs(rnn)
    expected = evaluate(rnn, inputs, any_backend, device)
    padding = torch.arange(4)[:, None] >= inputs["lengths"]
    inputs["input"][padding] = torch.nan
    inputs["reset"][padding] = ~inputs["reset"][padding]
    found = evaluate(rnn, inputs, any_backend, device)
    assert_trees_equal(found, expected)
    assert not found["gradient of ['input']"][padding].any()


@each_memory
def test_nan_in_the_gradient_of_padded_output_goes_nowhere(kind, any_backend, device):
    rnn = make_rnn(kind, backend=any_backend, device=device)
    output, _ = rnn(random_input(device=device), lengths=[3, 1])
    output.norm(dim=-1).log().nan_to_num().sum().backward()
    assert all(x.grad.isfinite().all() for x in rnn.parameters())


@any_memory
@pytest.mark.parametrize("options", [{}, {"controller": "rnn", "nonlinearity": "relu"}], ids=str)
def test_nan_in_real_input_shows_in_its_row_only(kind, options, any_backend, device):
    rnn = make_rnn(kind, backend=any_backend, device=device, **options)
    input = random_input(3, 3, device)
    clean, _ = rnn(input)
    input[1, 1, 0] = torch.nan
    output, _ = rnn(input.requires_grad_())
    output.sum().backward()
    assert output[1:, 1].isnan().all()
    assert_trees_equal((output[0], output[:, ::2]), (clean[0], clean[:, ::2]))
    assert input.grad[:, ::2].isfinite().all()


@any_memory
@builtin_and_own
def test_reset_returns_to_the_initial_state(kind, controller, any_backend, device):
    rnn = make_rnn(kind, controller=controller, backend=any_backend, device=device)
    input, start = sequence_inputs(rnn).values()
    reset = torch.tensor([[0, 0], [1, 0], [0, 0]], device=device).bool()
    output, state = rnn(input, start, reset=reset)
    assert_trees_close((output[1:, :1], state.select([0])), rnn(input[1:, :1]))
    assert_trees_close((output[:, 1:], state.select([1])), rnn(input[:, 1:], start.select([1])))


@each_memory
def test_no_gradient_crosses_a_reset(kind, any_backend, device):
    rnn = make_rnn(kind, backend=any_backend, device=device)
    input, start = map_floats(torch.Tensor.requires_grad_, sequence_inputs(rnn)).values()
    reset = torch.tensor([[0, 0], [1, 1], [0, 0]], device=device).bool()
    output, state = rnn(input, start, reset=reset)
    sources = [input, *tree_leaves(start)]
    grad_input, *grad_start = torch.autograd.grad(
        mix((output[1:], state)), sources, materialize_grads=True
    )
    assert grad_input.any(-1).tolist() == [[False] * 2, [True] * 2, [True] * 2]
    assert not any(grad.any() for grad in grad_start)


@each_memory
def test_reset_recovers_a_row_from_nan(kind, any_backend, device):
    rnn, input = make_rnn(kind, backend=any_backend, device=device), random_input(3, 1, device)
    input[0] = torch.nan
    output, state = rnn(input, reset=torch.tensor([[False], [True], [False]], device=device))
    assert_trees_close((output[1:], state), rnn(input[1:]))


@pytest.mark.parametrize(
    "lengths",
    [(3, 1), np.array([3, 1]), torch.tensor([3, 1]).byte(), torch.tensor([3, 9, 1, 9]).int()[::2]],
    ids=["tuple", "array", "uint8", "strided"],
)
def test_forms_of_lengths(lengths, device):
    rnn, input = make_rnn("ntm", device=device), random_input(device=device)
    expected = rnn(input, lengths=torch.tensor([3, 1], device=device))
    assert_trees_equal(rnn(input, lengths=lengths), expected)
