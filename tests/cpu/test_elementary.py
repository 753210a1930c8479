"""The polynomial exp, log and activations, against float64 over their whole ranges."""

import math

import pytest
import torch

from tritonmem_kernels.cpu import run
from tritonmem_kernels.cpu.runtime.kernel import Kernel
from tritonmem_kernels.cpu.simd.access import load, store
from tritonmem_kernels.cpu.simd.elementary import EXP_LIMIT, exp, log, sigmoid, softplus, tanh
from tritonmem_kernels.cpu.simd.vector import LANES

NAMES = ["exp", "log", "sigmoid", "softplus", "tanh"]


@Kernel
def _apply_all(_, out, x):
    for start in range(0, len(x), LANES):
        values = load(x, start)
        store(out[0], start, exp(values))
        store(out[1], start, log(values))
        store(out[2], start, sigmoid(values))
        store(out[3], start, softplus(values))
        store(out[4], start, tanh(values))


def _plan(tensors):
    _apply_all(1, 0, *tensors)
    return []


def apply(name, x):
    out = torch.empty(len(NAMES), len(x))
    run(_plan, [out, x])
    return out[NAMES.index(name)].double()


def both_signs(low, high):
    sizes = torch.logspace(math.log10(low), math.log10(high), 100_001)
    return torch.cat([-sizes, torch.zeros(1), sizes])


@pytest.mark.parametrize(
    ("name", "x", "absolute"),
    [
        ("exp", torch.linspace(-EXP_LIMIT, EXP_LIMIT, 200_001), 0),
        ("log", torch.logspace(-126, 126, 200_001, base=2), 0),
        ("log", torch.linspace(0.5, 2, 200_001), 0),
        ("sigmoid", both_signs(1e-30, 1e30), math.exp(1 - EXP_LIMIT)),
        ("softplus", both_signs(1e-30, 1e30), 1e-7),
        ("tanh", both_signs(1e-30, 1e30), 0),
    ],
)
def test_within_a_few_units_in_the_last_place(name, x, absolute):
    exact = getattr(torch, name, torch.nn.functional.softplus)(x.double())
    torch.testing.assert_close(apply(name, x), exact, rtol=4e-7, atol=absolute)


def test_exp_gives_zero_rather_than_a_denormal():
    assert apply("exp", torch.tensor([-EXP_LIMIT - 1, -95, -1e30, -math.inf])).eq(0).all()


@pytest.mark.parametrize("name", NAMES)
def test_nan_stays_nan(name):
    result = apply(name, torch.tensor([1, math.nan, -math.nan, 1]))
    assert result.isnan().tolist() == [False, True, True, False]
