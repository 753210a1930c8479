"""The six functions as `torch.ops.tritonmem.*`."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support.bound import assert_matches_reference, assert_trees_close
from tests.support.functions import each_function, function_inputs
from tests.support.tensors import to


def op_of(function):
    return getattr(torch.ops.tritonmem, function.__name__).default


@each_function
def test_opcheck(function, backend, device, runs_on):
    inputs = to(function_inputs(function), device)
    arguments = tuple(x.requires_grad_(name != "usage") for name, x in inputs.items())
    with runs_on(backend):
        verdicts = torch.library.opcheck(op_of(function), arguments, {"backend": backend})
    assert set(verdicts.values()) == {"SUCCESS"}


@each_function
def test_op_is_differentiable(function, backend, device, runs_on):
    with runs_on(backend):
        assert_matches_reference(op_of(function), function_inputs(function), backend, device)


@each_function
@pytest.mark.parametrize("entry", [lambda function: function, op_of], ids=["function", "op"])
def test_jvp_is_not_a_silent_zero(function, entry, device):
    inputs = tuple(to(function_inputs(function), device).values())
    tangents = tuple(map(torch.randn_like, inputs))
    _, found = torch.func.jvp(entry(function), inputs, tangents)
    _, expected = torch.autograd.functional.jvp(function, inputs, tangents)
    assert tree_leaves(found)[0].any()
    assert_trees_close(found, expected)


@each_function
def test_compiles_whole(function, device):
    inputs = to(function_inputs(function), device)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_trees_close(compiled(**inputs), function(**inputs))
