"""The fused steps where naive formulas overflow, underflow or divide by zero."""

import dataclasses

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support.bound import assert_matches_reference, assert_trees_equal, evaluate, mix
from tests.support.models import (
    each_memory,
    make_memory,
    set_fields,
    skip_if_interpreted,
    step_inputs,
)
from tests.support.tensors import to
from tritonmem import MemoryAugmentedRNN, NTMMemory


def alternate_slots(value):
    return lambda x: x.index_fill(1, torch.arange(0, x.shape[1], 2), value)


def one_hot_on(background):
    return lambda x: torch.full_like(x, background).index_fill(2, torch.tensor(1), 1)


def uniform(x):
    return torch.full_like(x, 1 / x.shape[-1])


# name: (raw fields, changes to the state)
SHARED_CASES = {
    "zero_rows": ({}, {"contents": alternate_slots(0)}),
    "zero_keys": ({"keys": 0}, {}),
    "all_zero": ({"keys": 0}, {"contents": torch.zeros_like}),
    "small": ({"keys": 1e-3}, {"contents": lambda x: 1e-3 * x}),
    "large": ({"keys": 1e4}, {"contents": lambda x: 1e4 * x}),
    "strong": ({"strength": 1e4}, {}),
    "saturated": ({"strength": -1e4, "gate": 1e4}, {}),
    "weights_of_zero": ({"gate": -1e4}, {"read_weights": one_hot_on(0)}),
    "weights_below_zero": ({"gate": -1e4}, {"read_weights": one_hot_on(-1e-9)}),
}
NTM_CASES = {
    f"uniform_at_gamma_{gamma}": (
        {"gate": -1e4, "gamma": gamma - 1 or -1e4},
        {"read_weights": uniform, "write_weights": uniform},
    )
    for gamma in (1, 10, 1000)
}


@pytest.mark.parametrize(
    ("kind", "fields", "changes"),
    [
        pytest.param(kind, *case, id=f"{kind}-{name}")
        for kind, cases in {"ntm": SHARED_CASES | NTM_CASES, "lrua": SHARED_CASES}.items()
        for name, case in cases.items()
    ],
)
def test_extreme_steps(kind, fields, changes, any_backend, device, runs_on):
    memory = make_memory(kind)
    interface, state = step_inputs(memory).values()
    set_fields(memory, interface, **fields)
    changed = {name: change(getattr(state, name)) for name, change in changes.items()}
    inputs = {"interface": interface, "state": dataclasses.replace(state, **changed)}
    with runs_on(any_backend):
        assert_matches_reference(memory, inputs, any_backend, device)

    def with_derivatives(memory, interface, state):
        results, sources = memory(interface, state), (interface, state.contents, state.read_weights)
        return results, torch.autograd.grad(mix(results), sources, create_graph=True)

    found = evaluate(memory, inputs, any_backend, device, with_derivatives)
    assert [name for name, x in found.items() if not x.isfinite().all()] == []
    totals = found["result[0][1].read_weights"].sum(-1)
    torch.testing.assert_close(totals, torch.ones_like(totals))


@each_memory
def test_nan_anywhere_in_the_interface_stays_in_its_row(kind, any_backend, device):
    memory = make_memory(kind, width=1, backend=any_backend)
    size = memory.interface_size
    interface, state = to(step_inputs(memory, batch=size + 1), device).values()
    clean = memory(interface, state)
    reads, state = memory(interface.fill_diagonal_(torch.nan), state)

    has_nan = torch.cat([x.flatten(1) for x in (reads, state.contents)], 1).isnan().any(1)
    assert has_nan.tolist() == [True] * size + [False]
    assert_trees_equal(*([x[-1] for x in tree_leaves(run)] for run in ((reads, state), clean)))


@pytest.mark.parametrize("autocast", [False, True], ids=["float32", "bfloat16_autocast"])
def test_two_thousand_small_erases_add_up(autocast, any_backend, device, runs_on):
    """In bfloat16 1 − 0.001 is 1, and nothing would be erased."""
    skip_if_interpreted(any_backend, device)
    memory = NTMMemory(1000, 1, shift_range=0)
    rnn = MemoryAugmentedRNN(1, 1, memory=memory, backend=any_backend, device=device)
    state = rnn.initial_state(1)
    state.memory.contents.fill_(1)
    with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=autocast):
        # Addressing by content at strength 0 gives each of the 1,000 slots a weight of 0.001.
        rnn.interface.weight.zero_()
        set_fields(memory, rnn.interface.bias, strength=-40, gate=40, erase=40, add=0)
        with runs_on(any_backend):
            _, state = rnn(torch.zeros(2000, 1, 1, device=device), state)
    expected = torch.full_like(state.memory.contents, 0.999**2000)
    torch.testing.assert_close(state.memory.contents, expected, rtol=1e-3, atol=0)
