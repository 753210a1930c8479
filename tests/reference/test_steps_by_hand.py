"""One step of each memory, and an Elman network, worked out on paper."""

import math

import pytest
import torch
from torch import nn

from tests.support.bound import assert_trees_close
from tritonmem import LRUAMemory, LRUAState, MemoryAugmentedRNN, NTMMemory, NTMState

# Raw numbers, by what their activations make of them.
ON, OFF = 40.0, -40.0
TANH_HALF, TANH_QUARTER = math.atanh(0.5), math.atanh(0.25)
SIGMOID_HALF = SOFTPLUS_LOG_2 = 0.0
SOFTPLUS_ONE = math.log(math.e - 1)


@pytest.fixture
def rows(device):
    """Each argument as a batch's only row."""
    return lambda *lists: [torch.tensor([x], dtype=torch.float32, device=device) for x in lists]


def test_ntm_step(any_backend, rows, runs_on):
    # The reader: content [1/4, 1/2, 1/4], gated [5/8, 1/4, 1/8], not shifted, then squared.
    # The writer: keeps its weights, and moves one slot up.
    keys, strength = [0, TANH_HALF, TANH_HALF, 0], [SOFTPLUS_LOG_2, ON]
    gate, shift, gamma = [SIGMOID_HALF, OFF], [OFF, 0, OFF, OFF, OFF, 0], [SOFTPLUS_ONE, OFF]
    erase, add = [ON, SIGMOID_HALF], [TANH_HALF, -TANH_QUARTER]
    (interface,) = rows(keys + strength + gate + shift + gamma + erase + add)
    state = NTMState(*rows([[1, 0], [0, 1], [-1, 0]], [[1, 0, 0]], [[1, 0, 0]]))

    with runs_on(any_backend):
        found = NTMMemory(3, 2, backend=any_backend)(interface, state)

    (reads_of_old_memory,) = rows([[24 / 30, 4 / 30]])
    expected = rows([[1, 0], [0.5, 0.25], [-1, 0]], [[25 / 30, 4 / 30, 1 / 30]], [[0, 1, 0]])
    assert_trees_close(found, (reads_of_old_memory, NTMState(*expected)))


@pytest.mark.parametrize(
    ("options", "fields", "scores"),
    [
        ({}, [TANH_HALF, 0, -TANH_HALF, 0, SOFTPLUS_LOG_2], [2, 1 / 2, 1]),
        ({"key_strength": False}, [TANH_HALF, 0, -TANH_HALF, 0], [math.e, 1 / math.e, 1]),
        ({"separate_values": False}, [-TANH_HALF, 0, SOFTPLUS_LOG_2], [1 / 2, 2, 1]),
        (
            {"key_strength": False, "separate_values": False},
            [-TANH_HALF, 0],
            [1 / math.e, math.e, 1],
        ),
    ],
)
def test_lrua_step(options, fields, scores, any_backend, rows, runs_on):
    # Slot 1 is cleared, and [−1/2, 0] is shared between it and slot 0, which was read last.
    (interface,) = rows([*fields, SIGMOID_HALF])
    state = LRUAState(*rows([[1, 0], [5, 5], [0, -1]], [[1, 0, 0]], [[0, 0, 1]], [2, 1, 3]))
    memory = LRUAMemory(3, 2, heads=1, decay=0.5, **options, backend=any_backend)

    with runs_on(any_backend):
        found = memory(interface, state)

    a, b, c = (score / sum(scores) for score in scores)
    contents, usage = [[0.75, 0], [-0.25, 0], [0, -1]], [1 + a + 0.5, 0.5 + b + 0.5, 1.5 + c]
    (reads_of_new_memory,) = rows([[0.75 * a - 0.25 * b, -c]])
    expected = rows(contents, [[a, b, c]], [[0.5, 0.5, 0]], usage)
    assert_trees_close(found, (reads_of_new_memory, LRUAState(*expected)))


def test_elman_network_with_every_weight_one(any_backend, device, runs_on):
    options = {"controller": "rnn", "nonlinearity": "relu", "backend": any_backend}
    rnn = MemoryAugmentedRNN(2, 2, memory=None, device=device, **options)
    for name, parameter in rnn.named_parameters():
        nn.init.constant_(parameter, 1 if "weight" in name else 0)
    with runs_on(any_backend):
        output, _ = rnn(torch.tensor([[1.0, 1], [1, 1], [2, 2]], device=device))
    assert output.tolist() == [[4, 4], [12, 12], [32, 32]]
