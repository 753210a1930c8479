"""A call is recorded once for its layout, and is then one launch each way."""

import gc
import weakref
from unittest import mock

import pytest
import torch

from tests.support.bound import assert_trees_close
from tests.support.models import (
    any_memory,
    make_rnn,
    masked_inputs,
    random_input,
    sequence_inputs,
    with_gradients,
)
from tests.support.tensors import each_layout, map_floats
from tritonmem.execution.repeated import repeat_step
from tritonmem_kernels import cpu
from tritonmem_kernels.cpu.runtime import prepared, threads


@pytest.fixture
def recordings(monkeypatch):
    monkeypatch.setattr(prepared, "_programs", prepared._Programs())
    with mock.patch.object(prepared, "Recording", wraps=prepared.Recording) as spy:
        yield spy


@any_memory
def test_a_call_is_recorded_once_and_launched_once_each_way(kind, recordings):
    rnn = make_rnn(kind, controller="gru", num_layers=2, dropout=0.1)
    with mock.patch.object(threads, "run_stages", wraps=threads.run_stages) as launches:
        for _ in range(3):
            with_gradients(rnn(**masked_inputs(rnn)), rnn)
    assert (recordings.call_count, launches.call_count) == (2, 6)


def test_a_tensor_that_comes_twice_is_recorded_once_too(recordings):
    rnn, input = make_rnn("ntm", num_layers=2), random_input()
    rnn.controller.weight_hh_l1 = rnn.controller.weight_hh_l0
    for _ in range(3):
        found = with_gradients(rnn(input), rnn)
    assert recordings.call_count == 2
    with torch.no_grad():
        steps = [rnn.step(input[0], found[0][1].detach()) for _ in range(5)]
    assert recordings.call_count == 4
    rnn.backend = "reference"
    assert_trees_close(found, with_gradients(rnn(input), rnn))
    assert_trees_close(steps[-1], rnn.step(input[0], found[0][1]))


@each_layout
@torch.no_grad()
def test_tensors_of_the_same_shape_in_another_layout_are_not_misread(layout):
    rnn = make_rnn("lrua")
    input, state = sequence_inputs(rnn, 1).values()
    for _ in range(2):
        rnn.step(input[0], state)
    input, state = map_floats(layout, (input[0], state))
    found = rnn.step(input, state)
    rnn.backend = "reference"
    assert_trees_close(found, rnn.step(input, state))


@pytest.mark.parametrize("change", [torch.Tensor.double, lambda x: x[:1], lambda x: x.to("meta")])
@pytest.mark.parametrize("name", ["controller.bias_hh_l0", "interface.weight", "output.weight"])
@torch.no_grad()
def test_a_changed_weight_never_reaches_a_prepared_launch(name, change):
    rnn = make_rnn("ntm")
    input, state = sequence_inputs(rnn, 1).values()
    for _ in range(2):
        rnn.step(input[0], state)
    owner, _, field = name.rpartition(".")
    setattr(rnn.get_submodule(owner), field, torch.nn.Parameter(change(rnn.get_parameter(name))))
    assert repeat_step(rnn, input[0], state, None, False) is None


def test_a_program_holds_no_tensor_of_the_call_that_it_was_recorded_for(recordings):
    rnn, input = make_rnn("ntm"), random_input()
    with_gradients(results := rnn(input), rnn)
    tensors = [*map(weakref.ref, (input, results[0], *rnn.parameters()))]
    del rnn, input, results
    recordings.reset_mock()  # which holds on to its arguments
    gc.collect()
    assert not any(x() is not None for x in tensors)


@torch.no_grad()
def test_what_is_kept_is_bounded(recordings, monkeypatch):
    monkeypatch.setattr(prepared, "MOST_KEPT_BYTES", 100_000)
    rnn = make_rnn("ntm")
    for steps in range(1, 30):
        rnn(random_input(steps))
        kept = [x for guarded in prepared._programs.by_key.values() for _, x in guarded]
        assert 0 < sum(8 * len(program.words) for program in kept) <= 100_000
    assert len(kept) < 10


def test_a_plan_that_copies_behind_the_back_ends_back_is_refused():
    def plan(tensors):
        cpu.scan.copy(tensors[0], tensors[1].T.contiguous())
        return []

    with pytest.raises(RuntimeError, match="without `new_empty`"):
        cpu.run(plan, [torch.empty(2, 3), torch.ones(3, 2)])
