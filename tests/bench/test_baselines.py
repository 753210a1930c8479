"""Each baseline computes what tritonmem does. `compiled` is checked when it is benchmarked."""

import importlib.util
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from bench.cases import Case, fixed_cases, random_cases
from bench.contenders import build
from bench.plain.rnn import arrange_weights
from bench.race import race, to_numpy
from bench.settings import DEVICE
from bench.shape import CONTROLLERS, Shape
from bench.workloads import SIGNATURES, Function, MemorySteps, OwnController, Sequence, Streaming

NTM = Shape("ntm", 3, 9, 11, 5, read_heads=2, write_heads=2, input_size=4, hidden_size=7)
LRUA = replace(NTM, kind="lrua", slots=23)
NEEDS_JAX = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")

WORKLOADS = {
    **{name: Function(NTM, name) for name in SIGNATURES},
    **{name: Sequence(replace(NTM, controller=name)) for name in CONTROLLERS},
    "one-head": Sequence(replace(NTM, read_heads=1, write_heads=1)),
    "lrua": Sequence(LRUA),
    "ntm-masked": Sequence(NTM, lengths=True, resets=True),
    "lrua-resets": Sequence(replace(LRUA, controller="gru"), resets=True),
    "inference": Sequence(NTM, train=False),
    "streaming": Streaming(LRUA),
    "ntm-memory": MemorySteps(NTM),
    "lrua-memory": MemorySteps(LRUA),
}


def assert_close(actual, expected, name):
    actual, expected = to_numpy(actual), to_numpy(expected)
    bound = 2e-4 * np.abs(expected).max() + 1e-9
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, err_msg=name)


def by_parameter(shape, gradients):
    """Carry the plain model's gradients back through the rearrangement of its weights."""
    parameters = dict(shape.rnn().named_parameters())
    weights = arrange_weights(shape, parameters)
    seeds = [torch.tensor(to_numpy(gradients[name]), device=DEVICE) for name in weights]
    found = torch.autograd.grad(list(weights.values()), list(parameters.values()), seeds)
    return dict(zip(parameters, found, strict=True))


def assert_same_result(workload, contender):
    expected, (outputs, gradients) = build(workload, "tritonmem")(), build(workload, contender)()
    for output, expected_output in zip(outputs, expected.outputs, strict=True):
        assert_close(output, expected_output, "output")
    if isinstance(workload, Sequence) and workload.train:
        gradients = by_parameter(workload.shape, gradients)
    assert set(gradients or ()) == set(expected.gradients or ())
    for name in gradients or ():
        assert_close(gradients[name], expected.gradients[name], name)


@pytest.mark.parametrize("contender", ["eager", pytest.param("jax", marks=NEEDS_JAX)])
@pytest.mark.parametrize("name", WORKLOADS)
def test_baseline_matches_tritonmem(name, contender):
    assert_same_result(WORKLOADS[name], contender)


@pytest.mark.parametrize("shape", [NTM, LRUA], ids=["ntm", "lrua"])
def test_own_controller_baseline_matches_tritonmem(shape):
    assert_same_result(OwnController(shape), "eager")


def test_the_write_that_is_compiled_matches_tritonmem():
    with torch.compiler.set_stance("force_eager"):
        assert_same_result(Function(NTM, "erase_add"), "compiled")


@pytest.mark.parametrize("mask", ["lengths", "resets"])
def test_masks_take_effect(mask):
    plain, masked = (build(Sequence(NTM, **{mask: on}), "tritonmem")() for on in (False, True))
    assert not torch.equal(plain.outputs[0], masked.outputs[0])


def test_a_baseline_that_computes_something_else_is_not_timed():
    @dataclass(frozen=True)
    class Mismatched(Function):
        def plain(self, xp):
            return Function(self.shape, "circular_shift").plain(xp)

    outcomes = race(Case("", "", Mismatched(NTM, "sharpen")), ("tritonmem", "eager"), turns=1)
    assert outcomes["tritonmem"].seconds
    assert not outcomes["eager"].seconds
    assert "differs" in str(outcomes["eager"].error)


def test_random_shapes_follow_their_seed():
    first, again, other = ([x.workload for x in random_cases(5, seed)] for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(first)) == 5


def test_cases_have_their_own_names_and_can_judge_their_goals():
    cases = fixed_cases()
    assert len({case.name for case in cases}) == len(cases)
    for case in cases:
        contenders = {"fastest", *case.baselines, *case.extra_baselines, *case.variants}
        assert {goal.baseline for goal in case.cpu_goals} <= contenders, case.name
