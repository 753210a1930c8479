"""What the compiler and the launchers show without a card."""

import re
from pathlib import Path

import pytest

from tests.gpu import compiled
from tests.gpu.stand_in import TARGETS
from tests.support.process import call_in_fresh_process
from tritonmem_kernels import gpu


def with_compiler(function, *arguments):
    return call_in_fresh_process(function, *arguments, TRITON_INTERPRET="0")


def measure(name, batch, steps, hidden_size=100):
    figures = with_compiler(compiled.measure_training, name, batch, steps, hidden_size)
    assert figures["forbidden_instructions"] == []
    assert figures["uneven_sums"] == 0
    return figures


@pytest.mark.parametrize("target", TARGETS)
def test_every_kernel_compiles_within_shared_memory(target):
    """The smallest and largest sizes are tried on one card of each maker."""
    source = "".join(path.read_text() for path in Path(gpu.__file__).parent.rglob("*.py"))
    thorough = target in ("sm_90", "gfx942")
    kernels, shared_memory, uneven_sums = with_compiler(
        compiled.compile_everything, target, thorough
    )
    assert kernels == sorted(re.findall(r"^def (\w+_kernel)\(", source, re.MULTILINE))
    assert shared_memory <= TARGETS[target][1]
    assert uneven_sums == 0


def test_a_prepared_launch_assumes_no_small_storage():
    assert with_compiler(compiled.addresses_in_32_bits) == 0


def test_an_uneven_sum_is_noticed():
    assert with_compiler(compiled.uneven_sums_of_a_plain_sum) == 1


@pytest.mark.parametrize(("name", "hidden_size"), [("copy", 100), ("omniglot", 200)])
def test_the_papers_sizes_take_no_launch_a_step_and_spill_nothing(name, hidden_size):
    figures = measure(name, 32, 50, hidden_size)
    assert figures["launches_per_step"] == 0
    assert figures["spilled_bytes"] == 0


@pytest.mark.parametrize("name", ["ntm-large", "lrua-large"])
def test_large_memories_keep_few_copies_and_spill_nothing(name):
    figures = measure(name, batch=2, steps=256)
    assert 2 * 256**0.5 <= figures["peak_bytes"] / figures["memory_bytes"] <= 80
    assert 0 < figures["launches_per_step"] <= 12
    assert figures["spilled_bytes"] == 0


def test_64k_slots_train_in_a_gibibyte():
    assert measure("ntm-64k", batch=1, steps=100)["peak_bytes"] <= 2**30


@pytest.mark.parametrize(
    ("first_size", "sizes"),
    [
        ((3, 2), [(1, 1), (2, 3), (7, 16), (16, 1), (17, 33)]),
        ((3, 100_000), [(1, 100_001), (16, 2**17), (17, 99_999)]),
    ],
    ids=["few rows", "many rows"],
)
def test_new_batch_sizes_and_lengths_compile_nothing(first_size, sizes):
    names = ["ntm-odd", "lrua-large"]
    first, later = with_compiler(compiled.compilations_for_new_sizes, names, first_size, sizes)
    assert "backward_kernel" in first
    assert later == []


def test_a_small_memory_alone_takes_one_launch_each_way():
    assert with_compiler(compiled.launches_of_lone_steps, ["copy", "omniglot"]) == [
        [["forward_kernel", "backward_kernel"], []],
        [["forward_kernel", "backward_kernel"], []],
    ]


def test_an_own_controller_takes_one_launch_a_step_each_way_on_the_current_stream():
    assert with_compiler(compiled.streams_of_an_own_controller, "ntm-ones", 3) == [1, 2, 3, 3, 3, 3]


def test_arguments_are_bound_once():
    first, later = with_compiler(compiled.bindings_after_the_first_call, "lrua-large")
    assert first > 0
    assert later == 0
