"""The functions and a lone memory in every tiling, against the float64 reference."""

import pytest
import torch

from tests.support.bound import assert_matches_reference, evaluate
from tests.support.functions import each_function, function_inputs
from tests.support.models import each_memory, make_memory, step_inputs
from tests.support.tensors import to
from tritonmem import functional

pytestmark = pytest.mark.usefixtures("each_tiling")

SLOTS, WIDTH = 37, 5  # when tiled: three programs, the last with part of a tile
MEMORIES = {
    "ntm": (SLOTS, WIDTH, {"read_heads": 1}),
    "ntm-heads": (21, 6, {"read_heads": 2, "write_heads": 3, "shift_range": 2}),
    "ntm-full-spans": (48, 8, {"read_heads": 1}),
    "ntm-wrapping": (3, 33, {"read_heads": 1, "shift_range": 4}),
    "ntm-ones": (1, 1, {"read_heads": 1, "shift_range": 0}),
    "lrua": (SLOTS, WIDTH, {"heads": 3}),
    "lrua-full-spans": (48, 8, {"heads": 2}),
    "lrua-paper": (21, 6, {"key_strength": False, "separate_values": False}),
    "lrua-every-slot": (3, 33, {"heads": 3}),
    "lrua-ones": (1, 1, {"heads": 1}),
}


def inputs_of(function, heads):
    return function_inputs(function, 1, SLOTS, WIDTH, heads)


@each_function
def test_functions(function, device, runs_on):
    inputs = function_inputs(function, 2, SLOTS, WIDTH, heads=3)
    with runs_on("triton") as calls:
        assert_matches_reference(function, inputs, "triton", device)
    assert calls == [function.__name__, f"{function.__name__}_backward"]


@pytest.mark.parametrize("name", MEMORIES)
def test_memory_steps(name, device, runs_on):
    slots, width, options = MEMORIES[name]
    memory = make_memory(name.split("-")[0], slots, width, **options)
    with runs_on("triton"):
        assert_matches_reference(memory, step_inputs(memory), "triton", device)


@each_memory
def test_nan_in_a_key_shows_in_its_own_row_only(kind, device):
    memory = make_memory(kind, 19, WIDTH)
    inputs = step_inputs(memory)
    inputs["interface"][0, 0] = torch.nan
    results = evaluate(memory, inputs, "triton", device)
    assert results["result[0]"][0, 0].isnan().all()
    assert all(x[1].isfinite().all() for x in results.values())


@pytest.mark.parametrize(("strength", "size"), [(1e4, 0.0), (1e4, 1e4), (0.0, 1.0), (-300.0, 1e-3)])
def test_extreme_content_weights(strength, size, device):
    inputs = inputs_of(functional.content_weights, heads=3)
    inputs["keys"][:, 0] *= size
    inputs["memory"][:, ::2] *= size
    inputs["strength"].fill_(strength)
    assert_matches_reference(functional.content_weights, inputs, "triton", device)


@pytest.mark.parametrize("gamma", [1.0, 1000.0])
def test_extreme_sharpening(gamma, device):
    weights = torch.full((1, 3, SLOTS), 1 / SLOTS)
    weights[0, 1, :20], weights[0, 1, 20:30] = 0.0, -1e-9
    inputs = {"weights": weights, "gamma": torch.full((1, 3), gamma)}
    assert_matches_reference(functional.sharpen, inputs, "triton", device)
    sums = functional.sharpen(**to(inputs, device), backend="triton").sum(-1)
    torch.testing.assert_close(sums, torch.ones_like(sums), rtol=0, atol=1e-6)


def test_total_erasure_has_a_gradient(device):
    inputs = inputs_of(functional.erase_add, heads=3)
    inputs["weights"][:, :2, 4] = inputs["weights"][:, 0, 30] = inputs["erase"][:, :2, 1:3] = 1.0
    assert_matches_reference(functional.erase_add, inputs, "triton", device)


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
    inputs = inputs_of(functional.lrua_write, heads=3)
    inputs["gate"].zero_()
    inputs["usage"].fill_(rest)
    for slot, value in set_slots.items():
        inputs["usage"][0, slot] = value
    _, write_weights = functional.lrua_write(**to(inputs, device), backend="triton")
    assert write_weights[0].nonzero().tolist() == [list(pair) for pair in enumerate(expected)]
