"""The methods that a model's state and a memory's state share."""

import copy
import io
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.errors import refuses
from tests.support.models import (
    KINDS,
    any_memory,
    each_memory,
    make_rnn,
    random_input,
    sequence_inputs,
)
from tests.support.tensors import map_floats
from tritonmem import LRUAState, RNNState, Trace
from tritonmem.state import State


@pytest.fixture(params=[*KINDS, None, *(f"{kind} alone" for kind in KINDS)])
def state(request):
    """A state of batch 3 that is part of a graph."""
    kind = request.param and request.param.removesuffix(" alone")
    _, state = make_rnn(kind, backend="reference")(random_input(batch=3))
    return state if kind == request.param else state.memory


def own_state(rows):
    """A user's controller and memory may keep any pytree. Each row holds its number in `rows`."""
    numbers = torch.tensor(rows)
    controller = {"hidden": [numbers[:, None] * torch.ones(2), None], "steps": numbers}
    return RNNState(controller, numbers.float().view(-1, 1, 1), (numbers > 2, None, "tag"))


def assert_same(actual, expected):
    """Unlike `assert_trees_equal`, this also compares the layout, integers and other leaves."""
    (ours, layout), (theirs, expected_layout) = map(pytree.tree_flatten, (actual, expected))
    assert layout == expected_layout
    for x, y in zip(ours, theirs, strict=True):
        assert (x.dtype == y.dtype and x.equal(y)) if torch.is_tensor(y) else x == y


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


def test_to_passes_non_blocking_on(state, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda x, device, non_blocking: non_blocking)
    assert set(pytree.tree_leaves(state.to("cpu", non_blocking=True))) == {True}
    assert set(pytree.tree_leaves(state.to("cpu"))) == {False}


def test_map(state):
    doubled = map_floats(lambda x: 2 * x, state)
    assert_same(state.map(lambda x: 2 * x), doubled)
    assert_same(state.map(lambda x, y, z: y - x + z, doubled, state), doubled)


@pytest.mark.parametrize("form", [list, tuple, np.array, torch.tensor])
def test_select_may_repeat_rows(state, form):
    expected = map_floats(lambda x: torch.stack([x[2], x[0], x[2], x[2]]), state)
    assert_trees_equal(state.select(form([2, 0, 2, 2])), expected)


def test_select_keeps_the_batch_axis(state):
    with refuses(ValueError, "rows", "shape [rows]", "[]"):
        state.select(torch.tensor(1))


@pytest.mark.parametrize(
    ("rows", "indices"),
    [
        (slice(1, None), [1, 2]),
        (slice(None, None, 2), [0, 2]),
        ([True, False, True], [0, 2]),
        (np.array([False, True, True]), [1, 2]),
        (torch.tensor([False, False, True]), [2]),
        ([False] * 3, []),
        ([], []),
    ],
)
def test_select_takes_a_slice_or_a_mask(state, rows, indices):
    assert_same(state.select(rows), map_floats(lambda x: x[indices], state))


def test_cat_undoes_select(state):
    parts = (state.select(rows) for rows in ([0], [], [1, 2]))
    assert_same(type(state).cat(parts), state)


@pytest.mark.parametrize("form", [list, torch.tensor])
def test_where_lets_nothing_through_from_the_other_rows(state, form):
    chosen = state.where(form([True, False, True]), state.map(lambda x: x * torch.nan))
    assert_same(chosen.select([0, 2]), state.select([0, 2]))
    assert all(x[1].isnan().all() for x in pytree.tree_leaves(chosen))


def test_gradients_reach_the_rows_that_were_kept():
    reads = torch.ones(3, 1, 1, requires_grad=True)
    state = RNNState((), reads, None)
    kept = state.where([True, True, False], state.detach())
    RNNState.cat([kept, state.select([True, False, False])]).reads.sum().backward()
    assert reads.grad.flatten().tolist() == [2, 1, 0]


def rearrange(state, other, mask):
    joined = RNNState.cat([state.where(mask, other), other.select(slice(1)), state.select(mask)])
    return joined.select([5, 4, 3, 2, 1, 0]).map(torch.clone).to("cpu", non_blocking=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_users_pytrees(compiled):
    run = torch.compile(rearrange, fullgraph=True, backend="aot_eager") if compiled else rearrange
    result = run(own_state([0, 1, 2]), own_state([3, 4, 5]), torch.tensor([True, False, True]))
    assert_same(result, own_state([2, 0, 3, 2, 4, 0]))


def test_a_models_state_under_torch_compile():
    _, state = make_rnn("lrua", backend="reference")(random_input(batch=3))
    arguments = state.detach(), state.detach().map(torch.neg), torch.tensor([True, False, True])
    compiled = torch.compile(rearrange, fullgraph=True, backend="aot_eager")
    assert_same(compiled(*arguments), rearrange(*arguments))


def test_dicts_are_matched_by_key():
    other = own_state([1])
    other = replace(other, controller=dict(reversed(other.controller.items())))
    assert_same(RNNState.cat([own_state([0]), other]), own_state([0, 1]))


@dataclass(frozen=True)
class Reporting(State):
    """Stands for a state that joins in a way of its own."""

    report: object

    @classmethod
    def cat(cls, states):
        return cls([state.report for state in states])

    def where(self, rows, other):
        return Reporting((self.report, rows.tolist(), other.report))


def test_a_state_inside_another_does_its_own_cat_and_where():
    a, b = (RNNState([Reporting(x)], torch.zeros(1, 0, 0), Reporting(x)) for x in "ab")
    joined, chosen = RNNState.cat([a, b]), a.where([True], b)
    assert joined.memory == joined.controller[0] == Reporting(["a", "b"])
    assert chosen.memory == chosen.controller[0] == Reporting(("a", [True], "b"))


@pytest.mark.parametrize(
    ("rows", "error", "expected", "got"),
    [
        ([True, False], ValueError, "shape [3]", "[2]"),
        (torch.ones(1, dtype=torch.bool), ValueError, "shape [3]", "[1]"),
        (torch.ones(3, 1, dtype=torch.bool), ValueError, "shape [", "[3, 1]"),
        (torch.ones(3), TypeError, "torch.bool", "torch.float32"),
        (True, TypeError, "a tensor or a sequence", "True"),
    ],
)
def test_wrong_rows_are_refused(rows, error, expected, got):
    state = own_state([0, 1, 2])
    with refuses(error, "rows", expected, got):
        state.select(rows)
    with refuses(error, "rows", expected, got):
        state.where(rows, state)


def test_where_needs_a_mask_and_an_equal_batch():
    state = own_state([0, 1, 2])
    with refuses(TypeError, "rows", "torch.bool", "torch.int64"):
        state.where([0, 1, 1], state)
    with refuses(ValueError, "other.controller", "shape [3, 2]", "[1, 2]"):
        state.where([True] * 3, own_state([0]))


def test_cat_needs_a_sequence_of_its_own_class():
    with refuses(ValueError, "states", "at least one", "none"):
        RNNState.cat([])
    with refuses(TypeError, "states", "a sequence", "RNNState"):
        RNNState.cat(own_state([0]))
    with refuses(TypeError, "states", "LRUAState", "RNNState"):
        LRUAState.cat([own_state([0])])
    with refuses(TypeError, "states", "RNNState", "NoneType"):
        RNNState.cat([own_state([0]), None])


@pytest.mark.parametrize(
    ("field", "value", "error", "expected", "got"),
    [
        ("controller", (), ValueError, "'steps': 'Tensor'", "()"),
        ("memory", None, ValueError, "('Tensor', 'NoneType', 'str')", "NoneType"),
        ("memory", (torch.tensor([True]), torch.ones(1), "tag"), ValueError, "NoneType", "Tensor"),
        ("memory", (torch.tensor([True]), None, "other"), ValueError, "'tag'", "'other'"),
        ("memory", (torch.ones(1), None, "tag"), TypeError, "torch.bool", "torch.float32"),
        ("reads", torch.ones(1, 2, 1), ValueError, "1, 1]", "[1, 2, 1]"),
        ("reads", torch.ones(1, 1, 1, device="meta"), ValueError, "cpu", "meta"),
    ],
)
def test_unlike_states_are_refused(field, value, error, expected, got):
    state = own_state([0])
    other = replace(state, **{field: value})
    with refuses(error, f"states.{field}", expected, got):
        RNNState.cat([state, other])
    with refuses(error, f"other.{field}", expected, got):
        state.where([True], other)


def test_states_of_different_memories_are_refused():
    ntm, lrua = (make_rnn(kind).initial_state(1) for kind in ("ntm", "lrua"))
    with refuses(ValueError, "others.memory", "NTMState", "LRUAState"):
        ntm.map(torch.add, lrua)


def test_a_tensor_without_a_batch_axis_is_refused():
    state = replace(own_state([0]), controller=torch.tensor(1))
    with refuses(ValueError, "states.controller", "the batch first", "[]"):
        RNNState.cat([state, state])


def test_is_not_a_tuple_and_says_where_h_and_c_are(state):
    with pytest.raises(TypeError, match=r"not a tuple.*h, c = state\.controller\[layer\]"):
        _h, _c = state
    with pytest.raises(TypeError, match="not a tuple"):
        state[0]
    assert not isinstance(state, Iterable)


def test_a_state_made_through_its_generic_alias_is_an_ordinary_one(tmp_path):
    state = RNNState[LRUAState](**vars(make_rnn("lrua").initial_state(1)))
    trace = Trace[LRUAState](None, state, state.reads, state.reads)
    torch.save(trace, tmp_path / "trace.pt")
    assert_same(torch.load(tmp_path / "trace.pt"), trace)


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


@each_memory
def test_beam_search_reorders_a_running_state(kind, device):
    rnn, input = make_rnn(kind, device=device), random_input(device=device)
    rows = torch.tensor([1, 1, 0])
    _, state = rnn(input[:2])
    output, _ = rnn.step(input[2, rows], state.select(rows))
    assert_trees_close(output, rnn(input)[0][2, rows])
