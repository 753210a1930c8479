"""Every kernel as one program a row and as several, against the float64 reference."""

import pytest
import torch
from torch.utils import _pytree as pytree

from tests.conftest import FUNCTIONS
from tests.gpu.compare import (
    assert_matches_reference,
    evaluate,
    function_inputs,
    function_named,
    sequence_problem,
    step_problem,
)
from tritonmem import LRUAMemory, NTMMemory, functional

pytestmark = pytest.mark.usefixtures("form")

MEMORIES = {
    "ntm": NTMMemory(37, 5),
    "ntm-heads": NTMMemory(21, 6, read_heads=2, write_heads=3, shift_range=2),
    "ntm-wrapping": NTMMemory(3, 33, shift_range=4),
    "ntm-ones": NTMMemory(1, 1, shift_range=0),
    "lrua": LRUAMemory(37, 5, heads=3),
    "lrua-paper": LRUAMemory(21, 6, heads=2, key_strength=False, separate_values=False),
    "lrua-all-slots": LRUAMemory(3, 33, heads=3),
    "lrua-ones": LRUAMemory(1, 1, heads=1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("sizes", [(2, 37, 5, 3), (1, 1, 1, 1)], ids=str)
def test_functions(name, sizes, device, runs_on):
    with runs_on("triton") as calls:
        assert_matches_reference(function_named(name), function_inputs(name, *sizes), device)
    assert calls == [name, f"{name}_backward"]


@pytest.mark.parametrize("name", MEMORIES)
def test_memory_steps(name, device, runs_on):
    with runs_on("triton"):
        assert_matches_reference(*step_problem(MEMORIES[name], batch=2), device)


@pytest.mark.parametrize("name", ["ntm", "lrua"])
def test_replay_with_resets_and_padding(name, device):
    reset = torch.zeros(5, 3, dtype=torch.bool)  # in segments of three steps and two
    reset[1, 0] = reset[0, 2] = True
    masks = {"lengths": torch.tensor([5, 0, 2]), "reset": reset}
    assert_matches_reference(*sequence_problem(MEMORIES[name], 5, 3, masks=masks), device)


@pytest.mark.parametrize("name", ["ntm", "lrua"])
def test_inference_equals_the_training_pass(name, device):
    run, inputs = sequence_problem(MEMORIES[name], steps=4, batch=1)
    inputs = pytree.tree_map_only(torch.Tensor, lambda x: x.to(device), inputs)
    recorded = run("triton", *inputs)
    with torch.no_grad():
        unrecorded = run("triton", *inputs)
    assert all(map(torch.equal, pytree.tree_leaves(recorded), pytree.tree_leaves(unrecorded)))


@pytest.mark.parametrize("name", ["ntm", "lrua"])
@pytest.mark.parametrize("column", [0, -1])
def test_nan_shows_in_its_own_row_only(name, column, device):
    run, (interface, state) = step_problem(MEMORIES[name], batch=2)
    interface[0, column] = torch.nan
    results = evaluate(run, (interface, state), "triton", torch.float32, device)
    assert any(x[0].isnan().any() for x in results[:2])
    assert all(x[1].isfinite().all() for x in results)


@pytest.mark.parametrize("strength", [1e4, 0.0, -30.0])
@pytest.mark.parametrize("size", [0.0, 1e-3, 1e4])
def test_extreme_content_weights(strength, size, device):
    keys, memory, strengths = function_inputs("content_weights", 1, 37, 5, 2)
    keys[:, 0] *= size
    memory[:, ::2] *= size
    inputs = keys, memory, torch.full_like(strengths, strength)
    assert_matches_reference(function_named("content_weights"), inputs, device)


@pytest.mark.parametrize("gamma", [1.0, 1000.0])
def test_extreme_sharpening(gamma, device):
    weights = torch.full((1, 2, 37), 1 / 37)
    weights[0, 1, :20], weights[0, 1, 20:30] = 0.0, -1e-9
    inputs = weights, torch.full((1, 2), gamma)
    assert_matches_reference(function_named("sharpen"), inputs, device)
    sums = functional.sharpen(*(x.to(device) for x in inputs), backend="triton").sum(-1)
    torch.testing.assert_close(sums, torch.ones_like(sums), rtol=0, atol=1e-6)


def test_total_erasure_has_a_gradient(device):
    memory, weights, erase, add = function_inputs("erase_add", 1, 37, 5, 3)
    weights[:, :2, 4], weights[:, 0, 30], erase[:, :2, 1:3] = 1.0, 1.0, 1.0
    assert_matches_reference(function_named("erase_add"), (memory, weights, erase, add), device)


@pytest.mark.parametrize(
    ("rest", "set_slots", "expected"),
    [
        (0.0, {}, [0, 1, 2]),
        (1.0, {36: 0.5, 20: 0.5, 3: 0.5, 30: 0.5}, [3, 20, 30]),
        (1.0, {9: 0.0, 35: -0.0, 18: -torch.inf}, [18, 9, 35]),
        (torch.nan, {33: torch.inf}, [33, 0, 1]),
        (-torch.nan, {}, [0, 1, 2]),
    ],
)
def test_order_of_least_used_slots(rest, set_slots, expected, device):
    memory, usage, weights, values, gate = function_inputs("lrua_write", 1, 37, 5, 3)
    usage.fill_(rest)
    for slot, value in set_slots.items():
        usage[0, slot] = value
    inputs = (x.to(device) for x in (memory, usage, weights, values, 0 * gate))
    _, write_weights = functional.lrua_write(*inputs, backend="triton")
    assert write_weights[0].nonzero().tolist() == [list(pair) for pair in enumerate(expected)]
