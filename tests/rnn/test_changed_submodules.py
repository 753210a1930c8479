"""The scan never calls a model's submodules, yet hooks, wrappers and subclasses must count."""

import copy
import dataclasses

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from tests.support.bound import assert_trees_close
from tests.support.errors import refuses
from tests.support.models import (
    each_memory,
    make_memory,
    make_rnn,
    masked_inputs,
    random_input,
    with_gradients,
    without_slot_order,
)
from tritonmem import NTMMemory


class Doubled(nn.Linear):
    def forward(self, input):
        return 2 * super().forward(input)


@each_memory
@pytest.mark.parametrize("name", ["controller", "interface", "memory", "output"])
def test_hooks_run_and_change_no_result(kind, name, device):
    rnn, calls = make_rnn(kind, num_layers=2, device=device), []
    inputs = masked_inputs(rnn)
    expected = with_gradients(without_slot_order(rnn(**inputs)), rnn)
    getattr(rnn, name).register_forward_hook(lambda *_: calls.append(name))
    found = with_gradients(without_slot_order(rnn(**inputs)), rnn)
    assert_trees_close(found, expected)
    assert len(calls) == (1 if name == "output" else 4)


def test_hooked_memory_runs_on_the_models_backend(any_backend, device, runs_on):
    memory, steps = make_memory("ntm"), []
    memory.register_forward_hook(lambda _, arguments, results: steps.append(results[0]))
    with runs_on(any_backend):
        _, state = make_rnn(memory, backend=any_backend, device=device)(random_input(1, 2, device))
    assert_trees_close(steps, [state.reads])
    assert memory.backend == "auto"


@pytest.mark.parametrize("name", ["interface", "output"])
@pytest.mark.parametrize("wrap", [lambda layer: layer, nn.Sequential], ids=["subclass", "wrapper"])
def test_replaced_layer_is_called(name, wrap):
    rnn, input = make_rnn("ntm"), random_input()
    expected, layer = copy.deepcopy(rnn), getattr(rnn, name)
    doubled = Doubled(layer.in_features, layer.out_features)
    doubled.load_state_dict(layer.state_dict())
    setattr(rnn, name, wrap(doubled))
    for parameter in getattr(expected, name).parameters():
        parameter.data *= 2
    assert_trees_close(rnn(input), expected(input))


@pytest.mark.parametrize("bias", [True, False])
def test_new_output_layer_of_another_size(bias):
    rnn, input = make_rnn("ntm"), random_input()
    head = nn.Linear(rnn.output.in_features, 9, bias=bias)
    rnn.output = nn.Identity()
    features, _ = rnn(input)
    rnn.output = head
    assert_trees_close(rnn(input)[0], head(features))


def test_pruning_follows_updates_to_the_weights():
    rnn, input = make_rnn("ntm"), random_input()
    prune.l1_unstructured(rnn.controller, "weight_hh_l0", amount=0.5)
    rnn.controller.weight_hh_l0_orig.data *= 3
    found = rnn(input)
    prune.remove(rnn.controller, "weight_hh_l0")
    assert_trees_close(found, rnn(input))


def test_parametrized_weights_stay_in_the_scan(runs_on):
    rnn, input = make_rnn("ntm"), random_input()
    expected = rnn(input)
    parametrizations.weight_norm(rnn.controller, "weight_hh_l0")
    parametrizations.weight_norm(rnn.output)
    with runs_on("numba") as calls:
        found, grads = with_gradients(rnn(input), rnn)
    assert calls == ["forward", "backward"]
    assert_trees_close(found, expected)
    assert all(grad.any() for grad in grads)


def test_subclass_sets_the_initial_state_also_at_resets():
    class Prefilled(NTMMemory):
        def initial_state(self, *arguments):
            state = super().initial_state(*arguments)
            return dataclasses.replace(state, contents=state.contents + 1)

    rnn, input = make_rnn(Prefilled(7, 3)), random_input(1).repeat(2, 1, 1)
    expected, _ = make_rnn(NTMMemory(7, 3))(input[:1], rnn.initial_state(2))
    output, _ = rnn(input, reset=torch.tensor([[False, False], [True, True]]))
    assert_trees_close(output, expected.repeat(2, 1, 1))


def test_memory_that_does_not_fit_the_interface_layer_is_refused():
    rnn = make_rnn("ntm")
    rnn.memory = make_memory("ntm", shift_range=2)
    with refuses(ValueError, "the interface layer's output", "[2, 39]", "[2, 33]"):
        rnn(random_input())


def test_weight_of_the_wrong_size_never_reaches_a_kernel(runs_on):
    rnn = make_rnn("ntm")
    rnn.controller.weight_hh_l0.data = torch.zeros(20, 4)
    with runs_on("reference"), pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        rnn(random_input())
