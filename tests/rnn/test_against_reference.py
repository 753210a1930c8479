"""Whole sequences against the float64 reference, in values and gradients."""

import pytest
import torch

from tests.support.bound import assert_matches_reference, assert_trees_equal, evaluate
from tests.support.models import (
    any_memory,
    call_without_slot_order,
    each_controller,
    each_memory,
    make_memory,
    make_rnn,
    masked_inputs,
    random_input,
    sequence_inputs,
    skip_if_interpreted,
)
from tests.support.tensors import each_layout, in_layout, summed, through_sgn
from tritonmem import MemoryAugmentedRNN


@each_memory
@each_controller
def test_controllers(kind, options, backend, device, runs_on):
    rnn = make_rnn(kind, **options)
    with runs_on(backend):
        assert_matches_reference(rnn, sequence_inputs(rnn), backend, device)


@each_memory
@each_controller
def test_lengths_and_resets(kind, options, backend, device, runs_on):
    rnn = make_rnn(kind, **options)
    with runs_on(backend):
        assert_matches_reference(rnn, masked_inputs(rnn), backend, device, call_without_slot_order)


def test_three_layers_with_lengths_and_resets(backend, device, runs_on):
    rnn = make_rnn(None, num_layers=3)
    with runs_on(backend):
        assert_matches_reference(rnn, masked_inputs(rnn), backend, device)


@each_memory
@pytest.mark.parametrize("steps", [1, 2, 4, 5, 8, 9, 10, 17])
def test_replay_from_every_kind_of_last_segment(kind, steps, backend, device, runs_on):
    if steps not in (1, 9):
        skip_if_interpreted(backend, device)
    rnn = make_rnn(kind)
    with runs_on(backend) as calls:
        assert_matches_reference(rnn, sequence_inputs(rnn, steps, batch=1), backend, device)
    assert calls == ["forward", "backward"]


@each_memory
def test_default_memory_from_a_fresh_state(kind, backend, device, runs_on):
    rnn, inputs = MemoryAugmentedRNN(3, 37, memory=kind), {"input": random_input()}
    with runs_on(backend):
        assert_matches_reference(rnn, inputs, backend, device, call_without_slot_order)


@each_memory
def test_sizes_of_one(kind, backend, device):
    heads = {"read_heads": 1} if kind == "ntm" else {"heads": 1}
    rnn = MemoryAugmentedRNN(1, 1, memory=make_memory(kind, 1, 1, **heads))
    assert_matches_reference(rnn, {"input": torch.randn(3, 1, 1)}, backend, device)


@each_memory
@each_layout
def test_layouts(kind, layout, backend, device):
    rnn = make_rnn(kind)
    for parameter in rnn.parameters():
        parameter.data = parameter.data.t().contiguous().t()
    inputs = sequence_inputs(rnn, steps=2)
    assert_matches_reference(rnn, inputs, backend, device, in_layout(layout))


def output_only(rnn, **inputs):
    return rnn(**inputs)[0]


def state_only(rnn, **inputs):
    return rnn(**inputs)[1]


@each_memory
@pytest.mark.parametrize("use", [summed, through_sgn, output_only, state_only])
def test_ways_of_using_the_results(kind, use, backend, device):
    rnn = make_rnn(kind)
    assert_matches_reference(rnn, sequence_inputs(rnn, steps=2), backend, device, use)


@any_memory
@pytest.mark.filterwarnings("ignore:Deterministic behavior")
def test_nothing_uninitialised_is_read(kind, backend, device):
    rnn = make_rnn(kind, num_layers=2)
    inputs = masked_inputs(rnn)
    expected = evaluate(rnn, inputs, backend, device)
    torch.use_deterministic_algorithms(True, warn_only=True)  # fills new tensors with NaN
    try:
        assert_trees_equal(evaluate(rnn, inputs, backend, device), expected)
    finally:
        torch.use_deterministic_algorithms(False)
