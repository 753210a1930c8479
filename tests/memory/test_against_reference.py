"""One fused step against the float64 reference, in values and gradients."""

import pytest
import torch

from tests.support.bound import assert_matches_reference, mix
from tests.support.models import each_memory, make_memory, step_inputs
from tests.support.tensors import each_layout, in_layout, summed, through_sgn

MEMORIES = {
    "ntm_of_ones": ("ntm", 1, 1, {"read_heads": 1, "shift_range": 0}),
    "ntm_odd": ("ntm", 13, 21, {"read_heads": 3, "write_heads": 2, "shift_range": 2}),
    "ntm_more_taps_than_slots": ("ntm", 3, 2, {"shift_range": 8}),
    "ntm_several_tiles": ("ntm", 331, 35, {"read_heads": 1, "write_heads": 3}),
    "lrua_of_ones": ("lrua", 1, 1, {"heads": 1}),
    "lrua_odd": ("lrua", 13, 21, {"heads": 3, "decay": 0.5}),
    "lrua_head_per_slot": ("lrua", 5, 2, {"heads": 5, "decay": 1}),
    "lrua_several_tiles": ("lrua", 331, 35, {"heads": 4, "decay": 0}),
    "lrua_of_the_paper": ("lrua", 7, 3, {"key_strength": False, "separate_values": False}),
    "lrua_without_strength": ("lrua", 7, 3, {"key_strength": False}),
    "lrua_writing_keys": ("lrua", 7, 3, {"separate_values": False}),
}


@pytest.mark.parametrize(("kind", "slots", "width", "options"), MEMORIES.values(), ids=MEMORIES)
def test_sizes_and_options(kind, slots, width, options, backend, device, runs_on):
    memory = make_memory(kind, slots, width, **options)
    with runs_on(backend) as calls:
        assert_matches_reference(memory, step_inputs(memory), backend, device)
    assert calls == ["forward", "backward"]


@each_memory
def test_without_a_state(kind, backend, device, runs_on):
    memory = make_memory(kind)
    with runs_on(backend):
        assert_matches_reference(memory, {**step_inputs(memory), "state": None}, backend, device)


@each_memory
def test_reset(kind, backend, device, runs_on):
    memory = make_memory(kind)
    inputs = {**step_inputs(memory, batch=3), "reset": torch.tensor([False, True, False])}
    with runs_on(backend):
        assert_matches_reference(memory, inputs, backend, device)


@each_memory
@each_layout
def test_layouts(kind, layout, backend, device):
    memory = make_memory(kind)
    assert_matches_reference(memory, step_inputs(memory), backend, device, in_layout(layout))


def reads_only(memory, **inputs):
    return memory(**inputs)[0]


def contents_only(memory, **inputs):
    return memory(**inputs)[1].contents


def three_steps(memory, interface, state):
    for t in range(3):
        reads, state = memory(interface.roll(t, 1), state)
    return reads, state


def first_derivatives(memory, interface, state):
    loss = mix(three_steps(memory, interface, state))
    return torch.autograd.grad(loss, (interface, state.contents), create_graph=True)


@each_memory
@pytest.mark.parametrize(
    "use", [summed, through_sgn, reads_only, contents_only, three_steps, first_derivatives]
)
def test_ways_of_using_the_results(kind, use, backend, device, runs_on):
    memory = make_memory(kind)
    with runs_on(backend):
        assert_matches_reference(memory, step_inputs(memory), backend, device, use)
