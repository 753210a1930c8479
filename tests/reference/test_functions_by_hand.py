"""Cases small enough to work out on paper. They pin the reference, and so every back end."""

import math

import pytest
import torch

from tritonmem import functional


@pytest.fixture
def check(any_backend, device, runs_on):
    """Arguments and results are those of a batch's only row."""

    def row(numbers):
        return torch.tensor([numbers], dtype=torch.float32, device=device)

    def check(function, *arguments, gives, **settings):
        with runs_on(any_backend):
            found = function(*map(row, arguments), **settings, backend=any_backend)
        expected = tuple(map(row, gives)) if isinstance(gives, tuple) else row(gives)
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-6)

    return check


def test_cosine_ignores_length(check):
    memory = [[6, 8], [-4, 3], [-3, -4], [1, 0], [0, 0]]
    check(functional.cosine_similarity, [[3, 4]], memory, gives=[[1, 0, -1, 0.6, 0]])


def test_eps_is_squared_under_each_root(check):
    check(functional.cosine_similarity, [[3]], [[7.5]], eps=4, gives=[[3 * 7.5 / (5 * 8.5)]])


def test_default_eps_is_a_millionth(check):
    check(functional.cosine_similarity, [[1e-6]], [[1e-6]], gives=[[0.5]])


def test_content_weights_are_a_softmax_of_scaled_cosines(check):
    keys, memory, strength = [[1, 0], [1, 0]], [[2, 0], [0, 3], [-1, 0]], [math.log(2), 0]
    expected = [[4 / 7, 2 / 7, 1 / 7], [1 / 3] * 3]
    check(functional.content_weights, keys, memory, strength, gives=expected)


def test_content_weights_take_eps(check):
    strength = [math.log(3) * 25 / 9]
    check(functional.content_weights, [[3]], [[3], [0]], strength, eps=4, gives=[[0.75, 0.25]])


def test_last_tap_moves_the_focus_to_higher_slots(check):
    weights, shift = [[1, 0, 0, 0], [0, 0, 0, 1]], [[0.1, 0.2, 0.7]] * 2
    check(functional.circular_shift, weights, shift, gives=[[0.2, 0.7, 0, 0.1], [0.7, 0, 0.1, 0.2]])


def test_more_taps_than_slots_wrap(check):
    shift = [[1, 2, 4, 8, 16, 32, 64]]
    check(functional.circular_shift, [[1, 0, 0]], shift, gives=[[1 + 8 + 64, 2 + 16, 4 + 32]])


def test_sharpen_normalises_powers(check):
    weights = [[0.1, 0.2, 0.3], [-5, 1, 3]]
    expected = [[1 / 14, 4 / 14, 9 / 14], [0, 0.25, 0.75]]
    check(functional.sharpen, weights, [2, 1], gives=expected)


def test_sharpen_passes_the_gradient_at_a_weight_of_zero(any_backend, device):
    weights = torch.tensor([[[0.0, 1.0]]], device=device, requires_grad=True)
    sharpened = functional.sharpen(weights, torch.ones(1, 1, device=device), backend=any_backend)
    sharpened[0, 0, 0].backward()
    assert weights.grad.flatten().tolist() == pytest.approx([1, 0], abs=1e-4)


def test_all_heads_erase_before_any_adds(check):
    memory, weights = [[8, 8], [4, 4]], [[1, 0], [0.5, 0.5]]
    erase, add = [[0.5, 0], [1, 1]], [[1, 2], [10, 20]]
    expected = [[8 * 0.5 * 0.5 + 1 + 5, 8 * 0.5 + 2 + 10], [2 + 5, 2 + 10]]
    check(functional.erase_add, memory, weights, erase, add, gives=expected)


def test_lrua_write_clears_only_the_least_used_slot(check):
    memory, usage = [[1], [2], [3], [4]], [5, 1, 7, 0]
    read_weights, values, gate = [[1, 0, 0, 0], [0, 0, 1, 0]], [[10], [100]], [0.5, 0.25]
    weights = [[0.5, 0, 0, 0.5], [0, 0.75, 0.25, 0]]
    expected = [[1 + 5], [2 + 75], [3 + 25], [5]], weights
    check(functional.lrua_write, memory, usage, read_weights, values, gate, gives=expected)


def test_lrua_tie_goes_to_the_lower_slot(check):
    memory, usage = [[1], [1], [1], [1]], [1, 0.0, -0.0, 0.0]
    expected = [[1], [10], [21], [1]], [[0, 1, 0, 0], [0, 0, 1, 0]]
    check(functional.lrua_write, memory, usage, [[0] * 4] * 2, [[10], [20]], [0, 0], gives=expected)
