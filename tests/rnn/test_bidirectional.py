"""`Bidirectional`, against its two models run on one episode at a time."""

from itertools import pairwise

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.errors import refuses
from tests.support.models import (
    HIDDEN_SIZE,
    INPUT_SIZE,
    OUTPUT_SIZE,
    OwnController,
    make_rnn,
    random_input,
    random_state,
    with_gradients,
)
from tritonmem import Bidirectional, MemoryAugmentedRNN, RNNState

LENGTHS = [3, 5, 0, 1]
# At a first step, in the middle, at a last real step, and at padding just past and far past one.
RESET = torch.tensor([[1, 0, 1, 0], [0, 0, 0, 1], [1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1]]).bool()


def make_pair(backend="reference", **options):
    """The directions differ in their memory, controller and output size."""
    forward = make_rnn("ntm", backend=backend, **options)
    backward = make_rnn(None, controller="gru", output_size=2, backend=backend, **options)
    return Bidirectional(forward, backward)


def random_states(model, batch=4):
    return random_state(model.forward_model, batch), random_state(model.backward_model, batch)


def by_episode(model, input, states, lengths, reset):
    """The same result from calls without lengths or resets."""
    rows, forward_finals, backward_finals = [], [], []
    for row, length in enumerate(lengths):
        starts = [t for t in range(1, length) if reset[t, row]]
        episodes = [input[a:b, row] for a, b in pairwise([0, *starts, length])]
        forward_start = None if length and reset[0, row] else states[0].select([row])
        ahead = [
            model.forward_model(x, None if n else forward_start) for n, x in enumerate(episodes)
        ]
        behind = [
            model.backward_model(x.flip(0), None if n else states[1].select([row]))
            for n, x in enumerate(reversed(episodes))
        ]
        halves = torch.cat([x for x, _ in ahead]), torch.cat([x for x, _ in behind]).flip(0)
        rows.append(nn.functional.pad(torch.cat(halves, -1), (0, 0, 0, len(input) - length)))
        forward_finals.append(ahead[-1][1])
        backward_finals.append(behind[-1][1])
    return torch.stack(rows, 1), (RNNState.cat(forward_finals), RNNState.cat(backward_finals))


@pytest.mark.parametrize("backend_name", ["reference", "numba"])
@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("reset", [None, RESET])
def test_matches_the_models_run_on_each_episode(backend_name, lengths, reset):
    model, input = make_pair(backend_name), random_input(5, 4)
    states = random_states(model)
    actual = model(input, states, lengths=lengths, reset=reset)
    expected = by_episode(
        model, input, states, lengths or [5] * 4, RESET & False if reset is None else reset
    )
    assert_trees_close(with_gradients(actual, model), with_gradients(expected, model))


def test_either_state_may_be_left_out():
    model, input = make_pair(), random_input(5, 4)
    states = random_states(model)
    fresh, given = model(input)[1], model(input, states)[1]
    assert_trees_equal(model(input, (states[0], None))[1], (given[0], fresh[1]))
    assert_trees_equal(model(input, [None, states[1]])[1], (fresh[0], given[1]))


def test_nan_in_padding_reaches_no_value_and_no_gradient():
    model, input = make_pair(), random_input(5, 4)
    padding = (torch.arange(5)[:, None] >= torch.tensor(LENGTHS))[..., None]
    dirty = input.masked_fill(padding, torch.nan).requires_grad_()
    expected = with_gradients(model(input, lengths=LENGTHS), model)
    assert_trees_equal(with_gradients(model(dirty, lengths=LENGTHS), model), expected)
    model(dirty, lengths=LENGTHS)[0].sum().backward()
    assert (dirty.grad != 0).equal(~padding.expand_as(dirty))


@pytest.mark.parametrize("lengths", [None, LENGTHS])
def test_batch_first(lengths):
    input = random_input(5, 4)
    expected, finals = make_pair()(input, lengths=lengths, reset=RESET)
    actual = make_pair(batch_first=True)(input.transpose(0, 1), lengths=lengths, reset=RESET.T)
    assert_trees_close(actual, (expected.transpose(0, 1), finals))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("lengths", [None, [4]])
def test_unbatched(batch_first, lengths):
    input, reset = random_input(5, 1), RESET[:, :1]
    expected, finals = make_pair()(input, lengths=lengths, reset=reset)
    actual = make_pair(batch_first=batch_first)(input[:, 0], lengths=lengths, reset=reset[:, 0])
    assert_trees_close(actual, (expected[:, 0], finals))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(("lengths", "is_sorted"), [([3, 5, 3, 1], False), ([5, 3, 3, 1], True)])
def test_packed(batch_first, lengths, is_sorted):
    model, input = make_pair(batch_first=batch_first), random_input(5, 4)
    states = random_states(model)
    packed = pack_padded_sequence(input, lengths, enforce_sorted=is_sorted)
    output, finals = model(packed, states, reset=RESET.T if batch_first else RESET)
    expected = make_pair()(input, states, lengths=lengths, reset=RESET)
    assert_trees_close((pad_packed_sequence(output)[0], finals), expected)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0)])
def test_no_steps_or_no_rows(steps, batch, masked):
    model = make_pair()
    states = random_states(model, batch)
    masks = {"lengths": [0] * batch, "reset": RESET[:steps, :batch]} if masked else {}
    output, finals = model(random_input(steps, batch), states, **masks)
    assert output.shape == (steps, batch, OUTPUT_SIZE + 2)
    assert_trees_equal(finals, states)


@pytest.mark.parametrize("masked", [False, True])
def test_compiles_as_one_graph(masked):
    model, input = make_pair("numba"), random_input(5, 4)
    states = random_states(model)
    masks = {"lengths": torch.tensor(LENGTHS), "reset": RESET} if masked else {}
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    actual, expected = (
        with_gradients(run(input, states, **masks), model) for run in (compiled, model)
    )
    assert_trees_close(actual, expected)


def test_autocast_gives_its_dtype():
    model, input = make_pair(), random_input(5, 4)
    with torch.autocast("cpu", torch.bfloat16):
        output, _ = model(input, lengths=LENGTHS)
    expected = model(input, lengths=LENGTHS)[0].bfloat16()
    torch.testing.assert_close(output, expected, atol=0.02, rtol=0)


class RedrawnController(OwnController):
    def reset_parameters(self):
        nn.init.normal_(self.start)


def with_controller(controller_type):
    return make_rnn(None, controller=controller_type(INPUT_SIZE))


@pytest.mark.parametrize(
    "make", [lambda: make_rnn("lrua"), lambda: with_controller(RedrawnController)]
)
def test_the_default_backward_model_is_a_copy_with_new_parameters(make):
    forward = make()
    before = {name: x.clone() for name, x in forward.state_dict().items()}
    model = Bidirectional(forward)
    assert model.forward_model is forward
    assert_trees_equal(dict(forward.state_dict()), before)
    assert repr(model.backward_model) == repr(forward)
    for name, x in model.backward_model.state_dict().items():
        assert x.isfinite().all()
        assert x.equal(before[name]) == (name == "interface.bias"), name


def test_a_model_on_the_meta_device_is_copied():
    model = Bidirectional(make_rnn("ntm", device="meta"))
    assert len(list(model.parameters())) == 2 * len(list(model.forward_model.parameters()))


def test_parameters_that_cannot_be_drawn_anew_are_named():
    with refuses(ValueError, "backward", "reset_parameters() draws controller.start anew", "None"):
        Bidirectional(with_controller(OwnController))
    rnn = make_rnn("ntm")
    rnn.memory.start = nn.Parameter(torch.ones(2))
    with refuses(ValueError, "backward", "draws memory.start anew", "None"):
        Bidirectional(rnn)


def test_a_model_that_cannot_be_copied_is_refused():
    rnn = make_rnn("ntm")
    prune.random_unstructured(rnn.output, "weight", 0.5)
    with refuses(ValueError, "backward", "cannot be copied", "None"):
        Bidirectional(rnn)


def test_models_that_disagree_are_refused():
    rnn = make_rnn(None)
    with refuses(ValueError, "backward", "batch_first=False", "batch_first=True"):
        Bidirectional(rnn, make_rnn(None, batch_first=True))
    with refuses(ValueError, "backward", f"input_size={INPUT_SIZE}", "input_size=9"):
        Bidirectional(rnn, MemoryAugmentedRNN(9, HIDDEN_SIZE))
    model = Bidirectional(rnn)
    rnn.batch_first = True
    with refuses(ValueError, "backward", "batch_first=True", "batch_first=False"):
        model(random_input())


def test_other_modules_are_refused():
    with refuses(TypeError, "forward", "MemoryAugmentedRNN", "LSTM"):
        Bidirectional(nn.LSTM(1, 1))
    with refuses(TypeError, "backward", "MemoryAugmentedRNN", "GRU"):
        Bidirectional(make_rnn(None), nn.GRU(1, 1))


def test_wrong_arguments_are_named():
    model, input = make_pair(), random_input(5, 4)
    state, _ = random_states(model)
    with refuses(TypeError, "states", "a pair", "RNNState"):
        model(input, state)
    with refuses(ValueError, "states", "a pair", "1 items"):
        model(input, [state])
    with refuses(ValueError, "lengths", "0 to 5", "6"):
        model(input, lengths=[6, 1, 1, 1])
    with refuses(ValueError, "reset", "shape [5, 4]", "[4, 5]"):
        model(input, reset=RESET.T)
