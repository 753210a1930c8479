"""The short way through `step` gives what the general way does, and knows when to stand aside."""

import dataclasses

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from tritonmem import LRUAMemory, MemoryAugmentedRNN, NTMMemory, streaming

MEMORIES = [NTMMemory(70, 5, read_heads=2), LRUAMemory(9, 3, heads=2)]


def build(memory=MEMORIES[0], **options):
    torch.manual_seed(0)
    rnn = MemoryAugmentedRNN(3, 70, output_size=5, memory=memory, **options)
    return rnn, torch.randn(3, 3), tree_map(torch.rand_like, rnn.initial_state(3))


def assert_same_as_with_gradients(rnn, input, state, reset=None):
    expected = rnn.step(input, state, reset=reset)
    with torch.no_grad():
        torch.testing.assert_close(
            tree_leaves(rnn.step(input, state, reset=reset)), tree_leaves(expected)
        )


@pytest.mark.parametrize("memory", MEMORIES, ids=["ntm", "lrua"])
@pytest.mark.parametrize("controller", ["lstm", "gru", "rnn", "feedforward"])
@pytest.mark.parametrize("num_layers", [1, 2])
@pytest.mark.parametrize(
    "reset", [None, torch.tensor([False, True, False])], ids=["plain", "reset"]
)
def test_matches_the_general_way(memory, controller, num_layers, reset):
    rnn, input, state = build(memory, controller=controller, num_layers=num_layers)
    with torch.no_grad():
        assert streaming.step(rnn, input, state, reset) is not None
    assert_same_as_with_gradients(rnn, input, state, reset)


def test_follows_replaced_and_strided_tensors():
    rnn, input, state = build()
    assert_same_as_with_gradients(rnn, input, state)
    rnn.output.bias = torch.nn.Parameter(torch.randn(5))
    assert_same_as_with_gradients(rnn, input, state)
    assert_same_as_with_gradients(rnn, input.T, state)
    torch.nn.utils.parametrizations.weight_norm(rnn.interface)
    assert_same_as_with_gradients(rnn, input, state)


def test_a_later_step_leaves_earlier_results_alone():
    rnn, input, state = build()
    with torch.no_grad():
        first = rnn.step(input, state)
        kept = tree_map(torch.clone, first)
        rnn.step(-input, first[1])
    torch.testing.assert_close(tree_leaves(first), tree_leaves(kept), rtol=0, atol=0)


def test_a_wrong_state_is_still_named():
    rnn, input, state = build()
    with torch.no_grad(), pytest.raises(ValueError, match=r"state\.reads: expected shape"):
        rnn.step(input, dataclasses.replace(state, reads=torch.zeros(3, 2, 4)))
