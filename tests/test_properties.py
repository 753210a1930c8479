"""Drawn sizes, options, lengths and resets, held to the reference."""

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.bound import assert_matches_reference
from tests.support.functions import function_inputs
from tests.support.models import (
    call_without_slot_order,
    is_interpreted,
    make_rnn,
    sequence_inputs,
)
from tritonmem import LRUAMemory, NTMMemory, functional

# Hypothesis mixes in the literals of 100 or more from any of the project's loaded modules.
# Every range stays under that, so that the draws do not change with the source or the tests' order.
SLOTS = st.integers(1, 9) | st.tuples(st.integers(5, 70), st.integers(5, 70)).map(sum)
SEEDS = st.integers(0, 99)
WIDTHS = st.integers(2, 5) | st.integers(6, 36)
HEADS = st.integers(1, 4)


@st.composite
def memories(draw):
    slots, width = draw(SLOTS), draw(WIDTHS)
    if draw(st.booleans()):
        options = {"read_heads": HEADS, "write_heads": HEADS, "shift_range": st.integers(0, 3)}
        return NTMMemory(slots, width, **draw(st.fixed_dictionaries(options)))
    options = {
        "heads": st.integers(1, min(slots, 4)),
        "decay": st.sampled_from([0.5, 0.99]),
        "key_strength": st.booleans(),
        "separate_values": st.booleans(),
    }
    return LRUAMemory(slots, width, **draw(st.fixed_dictionaries(options)))


@st.composite
def calls(draw, most_steps, most_rows):
    """A model and a call's arguments."""
    options = {"controller": draw(st.sampled_from(["lstm", "gru", "rnn", "feedforward", "own"]))}
    if options["controller"] != "own":
        options["num_layers"] = draw(st.integers(1, 2))
    if options["controller"] in ("rnn", "feedforward"):
        options["nonlinearity"] = draw(st.sampled_from(["tanh", "relu"]))
    rnn = make_rnn(draw(memories()), output_size=draw(WIDTHS), **options)

    steps, batch = draw(st.integers(1, most_steps)), draw(st.integers(1, most_rows))
    torch.manual_seed(draw(SEEDS))
    inputs = sequence_inputs(rnn, steps, batch)
    if draw(st.booleans()):
        inputs["lengths"] = torch.randint(steps + 1, (batch,))
    if draw(st.booleans()):
        inputs["reset"] = torch.rand(steps, batch) < 0.25
    return rnn, inputs


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def count_examples(backend, device, interpreted, on_card, otherwise):
    """On a card every new shape compiles, for seconds."""
    if backend != "triton":
        return otherwise
    return interpreted if is_interpreted(backend, device) else on_card


def test_models(backend, device, runs_on):
    small = is_interpreted(backend, device)

    @seeded(count_examples(backend, device, 8, 20, 80))
    @given(calls(4, 2) if small else calls(11, 9))
    def check(call):
        with runs_on(backend):
            assert_matches_reference(*call, backend, device, call_without_slot_order)

    check()


def test_functions(backend, device, runs_on):
    sizes = {"batch": st.integers(1, 3), "slots": SLOTS, "width": WIDTHS, "heads": HEADS}
    sizes |= {"taps": st.sampled_from([1, 3, 9]), "seed": SEEDS}

    @seeded(count_examples(backend, device, 30, 60, 150))
    @given(st.sampled_from(functional.__all__), st.fixed_dictionaries(sizes))
    def check(name, sizes):
        function = getattr(functional, name)
        with runs_on(backend):
            assert_matches_reference(function, function_inputs(function, **sizes), backend, device)

    check()
