"""A third kind of memory, with integer state and two large tensors, needs no edit to the scan."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch

from tests.support.bound import assert_matches_reference, assert_trees_close
from tests.support.models import make_rnn, random_input, with_gradients
from tritonmem.memory.fused import FusedMemory
from tritonmem.ops.kind import Kind
from tritonmem.state import State, public_state
from tritonmem_kernels.contract import HOLD, RESET
from tritonmem_kernels.cpu import runs
from tritonmem_kernels.cpu.interface import activate, activate_backward
from tritonmem_kernels.cpu.runtime.jit import device
from tritonmem_kernels.cpu.simd.rows import fill
from tritonmem_kernels.cpu.simd.tiles import load_tiles, store_tiles
from tritonmem_kernels.description import TANH, Description, Field, Recorded, Stored


class Settings(NamedTuple):
    slots: int
    width: int


def describe(settings):
    large = Stored(settings, initial=0.5, checkpointed=True)
    cursor = Stored((), dtype=torch.int64, differentiable=False)
    state = {"cursor": cursor, "near": large, "far": large}
    fields, record = {"value": Field(1, settings.width, TANH)}, {"slot": Recorded((), torch.int64)}
    return Description(settings, fields, (1, settings.width), state, record)


def reference_step(settings, controls, state, choices):
    """A delay line: a value moves from `near` to `far` after a round, and is read after another."""
    here = (torch.arange(settings.slots) == state["cursor"][:, None])[..., None]
    new = {
        "cursor": (state["cursor"] + 1) % settings.slots,
        "near": controls["value"].where(here, state["near"]),
        "far": state["near"].where(here, state["far"]),
    }
    return (here * state["far"]).sum(1, keepdim=True), new


@device
def step(arrays, t, b):
    shared, final, mode = arrays.shared, arrays.final, runs.mode_at(arrays.shared, t, b)
    near, far = runs.row_of(arrays.tiles.near, b), runs.row_of(arrays.tiles.far, b)
    if t == 0:
        runs.enter(near, shared.given.near[b], arrays.in_place)
        runs.enter(far, shared.given.far[b], arrays.in_place)
        final.cursor[b] = shared.given.cursor[b]
    if mode == RESET:
        runs.fill_memory(near, shared.settings.slots, shared.initial.near[0])
        runs.fill_memory(far, shared.settings.slots, shared.initial.far[0])
        final.cursor[b] = 0
    slot = shared.record.slot[t % len(shared.record.slot), b] = final.cursor[b]
    fill(shared.reads[t, b], 0.0)
    if mode != HOLD:
        value = runs.entry_at(shared.record.controls, t, b)
        activate(shared.fields, value, shared.interface[t, b])
        for w in range(len(value)):
            shared.reads[t, b, w], far[0, w, slot] = far[0, w, slot], near[0, w, slot]
            near[0, w, slot] = value[w]
        final.cursor[b] = (slot + 1) % shared.settings.slots
    if runs.is_last(shared, t):
        runs.leave(final.near[b], near, arrays.in_place)
        runs.leave(final.far[b], far, arrays.in_place)


@device
def step_backward(arrays, t, b):
    shared, grad, mode = (
        arrays.shared,
        arrays.grad_interface[t, b],
        runs.mode_at(arrays.shared, t, b),
    )
    near, far = runs.row_of(arrays.grad_tiles.near, b), runs.row_of(arrays.grad_tiles.far, b)
    if runs.is_last(shared, t):
        load_tiles(near, arrays.grad_final.near[b])
        load_tiles(far, arrays.grad_final.far[b])
    fill(grad, 0.0)
    if mode != HOLD:
        slot = shared.record.slot[t, b]
        for w in range(len(grad)):
            grad[w], near[0, w, slot] = near[0, w, slot], far[0, w, slot]
            far[0, w, slot] = shared.reads[t, b, w]
        activate_backward(shared.fields, grad, shared.record.controls[t, b], shared.interface[t, b])
    if mode == RESET:
        runs.fill_memory(near, shared.settings.slots, 0.0)
        runs.fill_memory(far, shared.settings.slots, 0.0)
    if t == 0:
        store_tiles(arrays.grad_state.near[b], near)
        store_tiles(arrays.grad_state.far[b], far)


class Kernels:
    class Forward(runs.ForwardRun):
        step, own = staticmethod(step), lambda *_: 0

    class Backward(runs.BackwardRun):
        step, own = staticmethod(step_backward), lambda *_: 0


@public_state
@dataclass(frozen=True, eq=False)
class DelayState(State):
    cursor: torch.Tensor
    near: torch.Tensor
    far: torch.Tensor


class Delay(FusedMemory):
    kind, state_type = Kind("delay", Settings, describe, reference_step), DelayState


del FusedMemory.by_name["delay"]  # other tests go through all that are there


@pytest.fixture
def rnn(monkeypatch):
    monkeypatch.setitem(sys.modules, "tritonmem_kernels.cpu.memories.delay", Kernels)
    return make_rnn(Delay(Settings(slots=2, width=3), "auto"))


def masks():
    return {"lengths": [9, 6], "reset": torch.arange(18).view(9, 2) == 3}


def test_values_and_gradients(rnn):
    inputs = {"input": random_input(9), "state": rnn.initial_state(2), **masks()}
    assert_matches_reference(rnn, inputs, "numba", torch.device("cpu"))
    assert rnn(**inputs)[1].memory.cursor.tolist() == [1, 1]


def test_compiles_whole(rnn):
    torch.compiler.reset()
    input = random_input(9)
    found = torch.compile(rnn, fullgraph=True, backend="aot_eager")(input, **masks())
    assert found[1].memory.cursor.tolist() == [1, 1]
    assert_trees_close(with_gradients(found, rnn), with_gradients(rnn(input, **masks()), rnn))


@torch.no_grad()
def test_steps_in_place(rnn):
    input, state = random_input(7), None
    for x in input:
        output, state = rnn.step(x, state, inplace=True)
    expected, final = rnn(input)
    assert_trees_close((output, state), (expected[-1], final))
