"""The methods that a model's state and a memory's state share."""

import copy
import io
import pickle

import pytest
import torch
from torch.utils import _pytree as pytree

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.errors import refuses
from tests.support.models import any_memory, both_memories, make_rnn, random_input, sequence_inputs
from tests.support.tensors import map_floats


@pytest.fixture(params=["ntm", "lrua", None, "ntm alone", "lrua alone"])
def state(request):
    """A state of batch 3 that is part of a graph."""
    kind = request.param and request.param.removesuffix(" alone")
    _, state = make_rnn(kind, backend="reference")(random_input(batch=3))
    return state if kind == request.param else state.memory


def test_is_a_pytree_with_the_batch_first(state):
    leaves, layout = pytree.tree_flatten(state)
    assert {len(x) for x in leaves} == {3}
    assert vars(pytree.tree_unflatten(leaves, layout)).keys() == vars(state).keys()


def test_detach(state):
    assert not any(x.requires_grad for x in pytree.tree_leaves(state.detach()))
    assert pytree.tree_leaves(state)[0].requires_grad
    assert_trees_equal(state.detach(), state)


def test_to(state):
    assert all(x.is_meta for x in pytree.tree_leaves(state.to("meta")))


@pytest.mark.parametrize("form", [list, tuple, torch.tensor])
def test_select_may_repeat_rows(state, form):
    expected = map_floats(lambda x: torch.stack([x[2], x[0], x[2], x[2]]), state)
    assert_trees_equal(state.select(form([2, 0, 2, 2])), expected)


def test_select_keeps_the_batch_axis(state):
    with refuses(ValueError, "rows", "shape [rows]", "[]"):
        state.select(torch.tensor(1))


def test_default_torch_load_finds_it_under_a_public_name(state):
    file = io.BytesIO()
    torch.save(state, file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert type(loaded) is type(state)
    assert_trees_equal(loaded, state)
    assert b"tritonmem\n" in file.getvalue()
    assert b"tritonmem." not in file.getvalue()


def test_pickle_and_deepcopy(state):
    assert_trees_equal(pickle.loads(pickle.dumps(copy.deepcopy(state.detach()))), state)


def test_trace_passes_a_default_torch_load(tmp_path):
    trace = make_rnn("ntm", backend="reference").trace(random_input())
    torch.save(trace, tmp_path / "trace.pt")
    assert_trees_equal(torch.load(tmp_path / "trace.pt"), trace)


@any_memory
def test_can_be_used_again(kind, any_backend, device):
    rnn = make_rnn(kind, backend=any_backend, device=device)
    inputs = sequence_inputs(rnn)
    before = map_floats(torch.clone, inputs)
    first = rnn(**inputs)
    first[0].sum().backward()
    assert_trees_equal(rnn(**inputs), first)
    assert_trees_equal(inputs, before)


@both_memories
def test_beam_search_reorders_a_running_state(kind, device):
    rnn, input = make_rnn(kind, device=device), random_input(device=device)
    rows = torch.tensor([1, 1, 0])
    _, state = rnn(input[:2])
    output, _ = rnn.step(input[2, rows], state.select(rows))
    assert_trees_close(output, rnn(input)[0][2, rows])
