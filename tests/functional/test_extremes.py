"""Inputs at which naive formulas overflow, underflow or divide by zero."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support.bound import assert_matches_reference, assert_trees_equal, evaluate, mix
from tests.support.functions import each_function, function_inputs
from tests.support.tensors import to
from tritonmem.functional import content_weights, cosine_similarity, erase_add, lrua_write, sharpen


def scaled(factor):
    return lambda x: factor * x


def filled(value):
    return lambda x: torch.full_like(x, value)


def every_other_slot(axis, value):
    return lambda x: x.index_fill(axis, torch.arange(0, x.shape[axis], 2), value)


ADDRESSING = {
    "zero_rows": {"memory": every_other_slot(1, 0)},
    "zero_memory": {"memory": filled(0)},
    "zero_keys": {"keys": filled(0)},
    "all_zero": {"keys": filled(0), "memory": filled(0)},
    "small": {"keys": scaled(1e-3), "memory": scaled(1e-3)},
    "large": {"keys": scaled(1e4), "memory": scaled(1e4)},
    "small_and_large": {"keys": scaled(1e-3), "memory": scaled(1e4)},
}
UNIFORM = {
    f"uniform_{gamma}": {"weights": filled(1 / 7), "gamma": filled(gamma)}
    for gamma in (1, 10, 100, 1000)
}
EMPTY_SLOTS = {
    f"{weight}_at_{gamma}": {"weights": every_other_slot(2, weight), "gamma": filled(gamma)}
    for weight in (0, -1e-9)
    for gamma in (1, 1.5, 1000)
}
CASES = {
    cosine_similarity: ADDRESSING,
    content_weights: {**ADDRESSING, "strong": {"strength": filled(1e4)}},
    sharpen: {**UNIFORM, **EMPTY_SLOTS, "all_zero": {"weights": filled(0)}},
    erase_add: {
        "large": {"memory": scaled(1e4), "add": scaled(1e-3)},
        "whole_erase": {"weights": filled(1), "erase": filled(1)},  # factors of exactly 0
    },
    lrua_write: {"large": {"memory": scaled(1e4), "values": scaled(1e-3)}},
}


@pytest.mark.parametrize(
    ("function", "changes"),
    [
        pytest.param(function, changes, id=f"{function.__name__}-{name}")
        for function, cases in CASES.items()
        for name, changes in cases.items()
    ],
)
def test_extreme_inputs(function, changes, any_backend, device, runs_on):
    inputs = function_inputs(function)
    inputs |= {name: change(inputs[name]) for name, change in changes.items()}
    with runs_on(any_backend):
        assert_matches_reference(function, inputs, any_backend, device)

    def first_derivatives(function, **inputs):
        loss, sources = mix(function(**inputs)), list(inputs.values())
        return torch.autograd.grad(loss, sources, create_graph=True, materialize_grads=True)

    derivatives = evaluate(function, inputs, any_backend, device, first_derivatives)
    assert [name for name, x in derivatives.items() if not x.isfinite().all()] == []
    if function in (content_weights, sharpen):
        totals = function(**to(inputs, device), backend=any_backend).sum(-1)
        torch.testing.assert_close(totals, torch.ones_like(totals))


def test_two_thousand_small_erases_add_up_under_autocast(any_backend, device, runs_on):
    """In bfloat16 1 − 0.001 is 1, and nothing would be erased."""
    memory, ones = torch.ones(1, 1, 1, device=device), torch.ones(1, 16, 1, device=device)
    with runs_on(any_backend), torch.autocast(device.type, torch.bfloat16):
        for _ in range(2000 // 16):
            memory = erase_add(memory, 0.001 * ones, ones, 0 * ones, backend=any_backend)
    assert memory.item() == pytest.approx(0.999**2000, rel=1e-3)


@each_function
def test_nan_stays_in_its_row(function, any_backend, device):
    inputs = to(function_inputs(function), device)
    clean = tree_leaves(function(**inputs, backend=any_backend))
    for name in inputs:
        spoilt = inputs[name].clone()
        spoilt[0].view(-1)[0] = torch.nan
        results = tree_leaves(function(**{**inputs, name: spoilt}, backend=any_backend))
        assert results[0][0].isnan().any() or name == "usage", name
        assert_trees_equal([x[1] for x in results], [x[1] for x in clean])


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_usage_that_is_not_finite_still_picks_distinct_slots(value, any_backend, device):
    inputs = function_inputs(lrua_write, heads=3)
    inputs |= {"usage": filled(value)(inputs["usage"]), "gate": torch.zeros(2, 3)}
    _, weights = lrua_write(**to(inputs, device), backend=any_backend)
    assert weights.sum(1).tolist() == [[1, 1, 1, 0, 0, 0, 0]] * 2


def test_a_usage_of_nan_ranks_last_whatever_its_sign(any_backend, device):
    inputs = function_inputs(lrua_write, heads=3)
    usage = torch.tensor([-torch.nan, 5, torch.nan, 1, 4, 2, 3])
    inputs |= {"usage": usage.repeat(2, 1), "gate": torch.zeros(2, 3)}
    _, weights = lrua_write(**to(inputs, device), backend=any_backend)
    assert weights.argmax(-1).tolist() == [[3, 5, 6]] * 2


@each_function
def test_empty_batch(function, any_backend, device):
    found = evaluate(function, function_inputs(function, batch=0), any_backend, device)
    usual = evaluate(function, function_inputs(function), "reference", device)
    assert [x.shape for x in found.values()] == [(0, *x.shape[1:]) for x in usual.values()]
