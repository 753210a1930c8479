import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support.bound import assert_trees_equal
from tests.support.functions import each_function, function_inputs
from tests.support.tensors import to
from tritonmem.functional import cosine_similarity, lrua_write


@each_function
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_computed_in_float32(function, dtype, any_backend, device):
    inputs = to(function_inputs(function), device, dtype)
    in_float32 = function(**to(inputs, torch.float32), backend=any_backend)
    assert_trees_equal(function(**inputs, backend=any_backend), to(in_float32, dtype))


@each_function
def test_autocast_changes_nothing(function, any_backend, device):
    inputs = to(function_inputs(function), device)
    with torch.autocast(device.type, torch.bfloat16):
        found = function(**inputs, backend=any_backend)
    assert_trees_equal(found, function(**inputs, backend=any_backend))


@pytest.mark.parametrize(
    ("first", "second", "promoted"),
    [
        (torch.bfloat16, torch.float16, torch.float32),
        (torch.float16, torch.float32, torch.float32),
        (torch.float32, torch.float64, torch.float64),
    ],
)
def test_result_has_the_promoted_dtype(first, second, promoted):
    keys, memory = function_inputs(cosine_similarity).values()
    assert cosine_similarity(keys.to(first), memory.to(second)).dtype == promoted


def test_float64_usage_keeps_its_order_and_promotes_nothing(any_backend, device):
    inputs = to(function_inputs(lrua_write, batch=1, slots=3, heads=1), device, torch.bfloat16)
    inputs["usage"] = torch.tensor([[1, 1 - 1e-12, 1]], dtype=torch.float64, device=device)
    inputs["gate"].zero_()
    memory, weights = lrua_write(**inputs, backend=any_backend)
    assert memory.dtype == weights.dtype == torch.bfloat16
    assert weights.tolist() == [[[0, 1, 0]]]


@each_function
def test_every_input_but_usage_gets_a_gradient_of_its_dtype(function, any_backend, device):
    inputs = to(function_inputs(function), device, torch.bfloat16)
    inputs = {name: x.requires_grad_() for name, x in inputs.items()}
    tree_leaves(function(**inputs, backend=any_backend))[0].square().sum().backward()
    found = {name: x.grad.dtype for name, x in inputs.items() if x.grad is not None}
    assert found == {name: torch.bfloat16 for name in inputs if name != "usage"}
