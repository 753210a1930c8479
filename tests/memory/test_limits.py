"""The largest sizes that the memories accept do work. `test_errors` has those just past them."""

import pytest
import torch

from tests.support.bound import assert_matches_reference
from tests.support.models import each_memory, make_memory, set_fields, step_inputs

CPU = torch.device("cpu")
MOST_HEADS = {"ntm": {"read_heads": 16, "write_heads": 16, "shift_range": 8}, "lrua": {"heads": 16}}
ONE_HEAD = {"ntm": {"read_heads": 1}, "lrua": {"heads": 1}}


@each_memory
def test_widest_slots_with_the_most_heads(kind, runs_on):
    memory = make_memory(kind, 17, 1024, **MOST_HEADS[kind])
    with runs_on("numba"):
        assert_matches_reference(memory, step_inputs(memory, batch=1), "numba", CPU)


@each_memory
def test_largest_batch(kind, runs_on):
    memory = make_memory(kind, 2, 2, **ONE_HEAD[kind])
    with runs_on("numba"):
        assert_matches_reference(memory, step_inputs(memory, batch=100_000), "numba", CPU)


@each_memory
def test_most_slots(kind, runs_on):
    """Keys of zero weigh all slots alike, so a read is their mean: a sum of four million terms."""
    memory = make_memory(kind, 2**22, 1, **ONE_HEAD[kind])
    interface, state = torch.zeros(1, memory.interface_size), memory.initial_state(1)
    set_fields(memory, interface, gate=40)
    state.contents.fill_(0.1)[0, -1] += 2**22
    state.contents.requires_grad_()
    with runs_on("numba"):
        reads, _ = memory(interface, state)
        (grad,) = torch.autograd.grad(reads, state.contents)
    assert reads.item() == pytest.approx(1.1, rel=1e-4)
    assert grad.sum().item() == pytest.approx(1, rel=1e-4)
