"""A memory's run with the user's controller between its steps, against the float64 reference."""

import pytest
import torch

from tests.support.bound import assert_matches_reference
from tests.support.models import each_memory, make_memory, make_rnn, sequence_inputs
from tritonmem import MemoryAugmentedRNN

pytestmark = pytest.mark.usefixtures("each_tiling")

SLOTS, WIDTH = 19, 5  # when tiled: three programs, the last with part of a tile


def steps_of_runs(launches):
    return {(launch["kernel"], launch["steps"]) for launch in launches}


@each_memory
def test_three_segments_with_resets_padding_and_a_trace(kind, device, launches):
    rnn = make_rnn(make_memory(kind, SLOTS, WIDTH), controller="own")
    reset = torch.zeros(7, 2, dtype=torch.bool)  # in segments of three steps
    reset[4, 0] = True
    inputs = {**sequence_inputs(rnn, 7, 2), "lengths": torch.tensor([7, 2]), "reset": reset}
    assert_matches_reference(rnn, inputs, "triton", device, MemoryAugmentedRNN.trace)
    assert steps_of_runs(launches) == {("forward_kernel", 7), ("backward_kernel", 7)}


@each_memory
def test_a_backward_pass_from_a_middle_step(kind, device, launches):
    """The record of nine steps has segments of four, where six steps alone would have three."""

    def middle_output(rnn, **inputs):
        outputs = []
        rnn.controller.register_forward_hook(lambda _, __, result: outputs.append(result[0]))
        rnn(**inputs)
        return outputs[6]

    rnn = make_rnn(make_memory(kind, SLOTS, WIDTH), controller="own")
    assert_matches_reference(rnn, sequence_inputs(rnn, 9, 1), "triton", device, middle_output)
    assert steps_of_runs(launches) == {("forward_kernel", 9), ("backward_kernel", 6)}
