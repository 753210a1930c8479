"""A memory on its own: its sizes, its state and its dtypes."""

import dataclasses

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support.bound import assert_trees_equal, evaluate
from tests.support.models import each_memory, make_memory, step_inputs
from tests.support.tensors import map_floats, to
from tritonmem import LRUAMemory, LRUAState, NTMMemory, NTMState


@pytest.mark.parametrize(
    ("memory", "interface_size", "read_size"),
    [
        (NTMMemory(), 2 * (20 + 1 + 1 + 3 + 1) + 2 * 20, 20),
        (NTMMemory(9, 4, read_heads=3, write_heads=2, shift_range=2), 5 * 12 + 2 * 8, 12),
        (LRUAMemory(), 4 * (40 + 40 + 1 + 1), 160),
        (LRUAMemory(9, 4, heads=3, key_strength=False, separate_values=False), 3 * 5, 12),
    ],
)
def test_sizes(memory, interface_size, read_size):
    assert (memory.interface_size, memory.read_size) == (interface_size, read_size)
    assert memory.initial_bias().shape == (interface_size,)
    assert memory.state_dict() == {}


def test_repr_shows_the_defaults():
    assert repr(NTMMemory()) == (
        "NTMMemory(slots=128, width=20, read_heads=1, write_heads=1, shift_range=1, backend='auto')"
    )
    assert repr(LRUAMemory()) == (
        "LRUAMemory(slots=128, width=40, heads=4, decay=0.99, key_strength=True, "
        "separate_values=True, backend='auto')"
    )


def test_settings_are_read_only():
    with pytest.raises(AttributeError):
        NTMMemory().slots = 256


def test_ntm_starts_nearly_empty_and_focused_on_slot_zero():
    focus = torch.tensor([1.0, 0, 0])
    expected = NTMState(torch.full((2, 3, 4), 1e-6), focus.expand(2, 2, 3), focus.expand(2, 1, 3))
    assert_trees_equal(make_memory("ntm", 3, 4).initial_state(2), expected)


def test_lrua_starts_at_zero():
    expected = LRUAState(*map(torch.zeros, [(1, 3, 4), (1, 2, 3), (1, 2, 3), (1, 3)]))
    assert_trees_equal(make_memory("lrua", 3, 4).initial_state(1), expected)


@each_memory
def test_rows_of_the_initial_state_can_be_set_one_by_one(kind):
    memory = make_memory(kind)
    state = memory.initial_state(2)
    for x in tree_leaves(state):
        x[0] = 5
    assert_trees_equal(state.select([1]), memory.initial_state(1))


@each_memory
def test_no_state_and_a_reset_both_mean_the_initial_state(kind, any_backend, device, runs_on):
    memory = make_memory(kind, backend=any_backend)
    interface, state = to(step_inputs(memory), device).values()
    spoilt = map_floats(lambda x: torch.full_like(x, torch.nan), state)
    reset = torch.ones(2, dtype=torch.bool, device=device)
    with runs_on(any_backend):
        expected = memory(interface, memory.initial_state(2, device))
        assert_trees_equal(memory(interface), expected)
        assert_trees_equal(memory(interface, spoilt, reset=reset), expected)


@each_memory
def test_a_given_state_is_left_alone(kind, any_backend, device):
    memory = make_memory(kind, backend=any_backend)
    inputs = to(step_inputs(memory), device)
    before = map_floats(torch.clone, inputs)
    map_floats(torch.Tensor.zero_, memory(**inputs))
    assert_trees_equal(inputs, before)


def test_usage_has_no_gradient(any_backend, device):
    memory = make_memory("lrua", backend=any_backend)
    inputs = map_floats(torch.Tensor.requires_grad_, to(step_inputs(memory), device))
    _, state = memory(**inputs)
    constant = [name for name, x in vars(state).items() if not x.requires_grad]
    assert constant == ["usage"]


def test_differentiable_backward_pass_when_only_usage_asks_for_one(backend, device):
    memory = make_memory("lrua", backend=backend)
    interface, state = to(step_inputs(memory), device).values()
    usage = state.usage.requires_grad_()
    loss = memory(interface, state)[0].sum() + usage.sum()
    assert (torch.autograd.grad(loss, usage, create_graph=True)[0] == 1).all()


@each_memory
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_only_reads_take_half_precision(kind, dtype, any_backend, device):
    memory = make_memory(kind, backend=any_backend)
    interface = step_inputs(memory)["interface"].to(device, dtype)
    with torch.autocast(device.type, dtype):
        found = memory(interface, memory.initial_state(2, device, dtype))
    reads, state = memory(interface.float())
    assert_trees_equal(found, (reads.to(dtype), state))


@each_memory
def test_float64_runs_on_the_reference(kind, runs_on):
    memory = make_memory(kind)
    with runs_on("reference"):
        results = memory(step_inputs(memory)["interface"].double())
    assert {x.dtype for x in tree_leaves(results)} == {torch.float64}


@each_memory
def test_empty_batch(kind, any_backend, device):
    memory = make_memory(kind)
    found = evaluate(memory, step_inputs(memory, batch=0), any_backend, device)
    assert found["result[0]"].shape == (0, 2, 3)
    assert {len(x) for x in found.values()} == {0}


@each_memory
def test_state_is_immutable(kind):
    with pytest.raises(dataclasses.FrozenInstanceError):
        make_memory(kind).initial_state(1).contents = None


@pytest.mark.parametrize(("slots", "share"), [(128, 0.99), (100_000, 0.18)])
def test_empty_slots_take_the_share_of_a_read_that_the_guide_gives(slots, share):
    memory = LRUAMemory(slots, 4, heads=1, separate_values=False)
    interface = memory.initial_bias()[None]
    interface[0, :4] = 1
    assert memory(interface)[1].read_weights.max().item() == pytest.approx(share, abs=0.005)


@pytest.mark.parametrize(("decay", "kept"), [(0.99, pytest.approx(1000, rel=0.1)), (1.0, 1500)])
def test_lrua_keeps_as_many_facts_as_the_guide_says(decay, kept):
    torch.manual_seed(0)
    memory, state = LRUAMemory(2048, 16, heads=1, decay=decay), None
    key, strength_and_gate = torch.randn(16), torch.tensor([10.0, -30.0])
    for fact in torch.randn(1500, 16):
        _, state = memory(torch.cat([key, fact, strength_and_gate])[None], state)
    assert state.contents.norm(dim=-1).gt(0.1).sum().item() == kept
