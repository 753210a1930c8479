"""Batch-first, unbatched and packed input equal the time-major call."""

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from tests.support.bound import assert_trees_close
from tests.support.models import each_memory, make_rnn, sequence_inputs, with_gradients


@each_memory
def test_batch_first(kind, any_backend, device):
    rnn = make_rnn(kind, backend=any_backend, device=device)
    input, state = sequence_inputs(rnn).values()
    reset = torch.tensor([[0, 0], [1, 0], [0, 0]], device=device).bool()
    expected = with_gradients(rnn(input, state, lengths=[3, 2], reset=reset), rnn)

    rnn = make_rnn(kind, batch_first=True, backend=any_backend, device=device)
    input, reset = input.transpose(0, 1).contiguous(), reset.T.contiguous()
    output, state = rnn(input, state, lengths=[3, 2], reset=reset)
    assert_trees_close(with_gradients((output.transpose(0, 1), state), rnn), expected)


@each_memory
@pytest.mark.parametrize("batch_first", [False, True])
def test_unbatched(kind, batch_first, device):
    rnn = make_rnn(kind, device=device)
    input, start = sequence_inputs(rnn, batch=1).values()
    reset = torch.tensor([False, True, False], device=device)
    expected, expected_state = rnn(input, start, lengths=[2], reset=reset[:, None])
    rnn.batch_first = batch_first
    found = rnn(input[:, 0], start, lengths=[2], reset=reset)
    assert_trees_close(found, (expected[:, 0], expected_state))


@each_memory
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("lengths", [[3, 2, 2, 1], [2, 1, 3, 2]], ids=["sorted", "unsorted"])
def test_packed(kind, batch_first, lengths, device):
    rnn = make_rnn(kind, device=device)
    input, state = sequence_inputs(rnn, steps=3, batch=4).values()
    reset = torch.eye(3, 4, device=device).bool()
    expected = rnn(input.requires_grad_(), state, lengths=lengths, reset=reset)

    rnn.batch_first = batch_first
    packed = pack_padded_sequence(input, lengths, enforce_sorted=lengths[0] == 3)
    output, state = rnn(packed, state, reset=reset.T if batch_first else reset)
    assert isinstance(output, PackedSequence)
    assert all(ours is theirs for ours, theirs in zip(output[1:], packed[1:], strict=True))
    found = pad_packed_sequence(output)[0], state
    assert_trees_close(with_gradients(found, rnn), with_gradients(expected, rnn))


def test_packed_output_lines_up_with_the_input_among_equal_lengths():
    """A loss on `.data` relies on it, and sorting the lengths again could swap the two rows."""
    rnn = make_rnn("ntm")
    input = sequence_inputs(rnn)["input"]
    packed = PackedSequence(input.flatten(0, 1), torch.tensor([2, 2, 2]), torch.tensor([1, 0]))
    assert_trees_close(rnn(packed)[0].data, rnn(input)[0].flatten(0, 1))
    assert_trees_close(rnn.trace(packed).read_weights, rnn.trace(input).read_weights.flip(1))
