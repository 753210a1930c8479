"""The six functions' kernels against the float64 reference, in values and gradients."""

import pytest
import torch

from tests.support.bound import assert_matches_reference, assert_trees_equal, evaluate, mix
from tests.support.functions import each_function, function_inputs
from tests.support.tensors import each_layout, in_layout, summed, through_sgn, to
from tritonmem import functional

SIZES = {
    "ones": {"batch": 1, "slots": 1, "width": 1, "heads": 1, "taps": 1},
    "odd": {"batch": 3, "slots": 13, "width": 21, "heads": 3, "taps": 5},
    "more_taps_than_slots": {"batch": 1, "slots": 3, "width": 2, "heads": 3, "taps": 17},
    "powers_of_two": {"batch": 2, "slots": 64, "width": 16, "heads": 2},
    "several_tiles": {"batch": 1, "slots": 331, "width": 67, "heads": 5},
}


@each_function
@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_sizes(function, sizes, backend, device, runs_on):
    with runs_on(backend) as calls:
        assert_matches_reference(function, function_inputs(function, **sizes), backend, device)
    assert calls == [function.__name__, f"{function.__name__}_backward"]


@each_function
@each_layout
def test_layouts(function, layout, backend, device, runs_on):
    inputs = function_inputs(function)
    with runs_on(backend):
        assert_matches_reference(function, inputs, backend, device, in_layout(layout))


@each_function
@pytest.mark.parametrize("use", [summed, through_sgn])
def test_gradients_that_take_no_room(function, use, backend, device):
    assert_matches_reference(function, function_inputs(function), backend, device, use)


@pytest.mark.parametrize("function", [functional.cosine_similarity, functional.content_weights])
def test_eps_reaches_the_backward_pass(function, backend, device):
    assert_matches_reference(function, {**function_inputs(function), "eps": 0.7}, backend, device)


@pytest.mark.parametrize("used", [0, 1], ids=["memory", "write_weights"])
def test_one_result_of_lrua_write_unused(used, backend, device):
    inputs = function_inputs(functional.lrua_write)
    assert_matches_reference(
        functional.lrua_write, inputs, backend, device, lambda f, **inputs: f(**inputs)[used]
    )


def test_ties_in_usage_across_tiles(backend, device):
    inputs = function_inputs(functional.lrua_write, slots=331, heads=5)
    inputs["usage"] = torch.ones(2, 331).index_fill(1, torch.tensor([330, 200, 65]), 0)
    assert_matches_reference(functional.lrua_write, inputs, backend, device)


@each_function
def test_second_derivatives_when_one_input_derives_from_another(function, backend, device):
    def gradients(function, **inputs):
        first, *_, last = inputs
        inputs[last] = inputs[last] + inputs[first].mean()
        loss = mix(function(**inputs)) ** 2
        return torch.autograd.grad(loss, inputs[first], create_graph=True)

    assert_matches_reference(function, function_inputs(function), backend, device, gradients)


@each_function
def test_inputs_and_incoming_gradients_are_left_alone(function, backend, device):
    inputs = to(function_inputs(function), device)
    copies = {name: x.clone().requires_grad_() for name, x in inputs.items()}
    results = function(**copies, backend=backend)
    results = results if isinstance(results, tuple) else (results,)
    grads = [torch.full_like(x, 3) for x in results]
    torch.autograd.backward(results, grads)
    for result in results:
        result.detach().zero_()  # would reach an input that it were a view of
    assert_trees_equal(copies, inputs)
    assert all((grad == 3).all() for grad in grads)


@each_function
def test_equal_inputs_give_equal_bits(function, backend, device):
    first, second = (evaluate(function, function_inputs(function), backend, device) for _ in "12")
    assert_trees_equal(first, second)
