"""Each error names the argument, what was expected and what came, before any kernel runs."""

import pytest
import torch

from tests.support.errors import refuses
from tests.support.functions import each_function, function_inputs
from tritonmem.functional import circular_shift, cosine_similarity, lrua_write


@each_function
def test_each_argument_is_checked(function, runs_on):
    inputs = function_inputs(function)
    for position, (name, x) in enumerate(inputs.items()):
        faults = [
            (x.tolist(), TypeError, "a tensor", "list"),
            (x.long(), TypeError, "torch.float32", "torch.int64"),
            (x[None], ValueError, "shape [", str([1, *x.shape])),
        ]
        if position:  # the first argument sets the batch size and the device
            faults.append((x[:1], ValueError, "shape [2, ", str([1, *x.shape[1:]])))
            faults.append((x.to("meta"), ValueError, "device cpu", "meta"))
        for wrong, error, expected, got in faults:
            with runs_on("reference"), refuses(error, name, expected, got):
                function(**{**inputs, name: wrong})


@pytest.mark.parametrize(
    ("function", "sizes", "message"),
    [
        (circular_shift, {"taps": 4}, ("shift", "an odd number", "4")),
        (circular_shift, {"taps": 19}, ("shift", "taps of 1 to 17", "19")),
        (cosine_similarity, {"slots": 0}, ("memory", "slots of 1 to 4194304", "0")),
        (cosine_similarity, {"width": 1025}, ("keys", "width of 1 to 1024", "1025")),
        (cosine_similarity, {"heads": 33}, ("keys", "heads of 1 to 32", "33")),
    ],
)
def test_sizes_out_of_range(function, sizes, message):
    with refuses(ValueError, *message):
        function(**function_inputs(function, **sizes))


def test_too_many_slots():
    memory = torch.zeros(()).expand(1, 2**22 + 1, 3)
    with refuses(ValueError, "memory", "slots of 1 to 4194304", "4194305"):
        cosine_similarity(torch.ones(1, 1, 3), memory)


def test_widths_that_differ():
    with refuses(ValueError, "memory", "shape [1, N, 3]", "[1, 5, 4]"):
        cosine_similarity(torch.ones(1, 1, 3), torch.ones(1, 5, 4))


def test_more_heads_than_slots():
    memory, usage, *_ = function_inputs(lrua_write, slots=2).values()
    with refuses(ValueError, "read_weights", "no more heads than the 2 slots", "3"):
        lrua_write(memory, usage, torch.ones(2, 3, 2), torch.ones(2, 3, 3), torch.ones(2, 3))


@pytest.mark.parametrize("eps", [0, -1e-6, float("nan"), float("inf"), "numba"])
def test_eps_out_of_range(eps):
    with refuses(ValueError, "eps", "1e-12 to 1e+12", repr(eps)):
        cosine_similarity(**function_inputs(cosine_similarity), eps=eps)
