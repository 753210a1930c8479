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


def measure(name, batch, steps):
    figures = with_compiler(compiled.measure_training, name, batch, steps)
    assert figures["forbidden_instructions"] == []
    return figures


@pytest.mark.parametrize("target", TARGETS)
def test_every_kernel_compiles_within_shared_memory(target):
    """The smallest and largest sizes are tried on one card of each maker."""
    source = "".join(path.read_text() for path in Path(gpu.__file__).parent.rglob("*.py"))
    thorough = target in ("sm_90", "gfx942")
    kernels, shared_memory = with_compiler(compiled.compile_everything, target, thorough)
    assert kernels == sorted(re.findall(r"^def (\w+_kernel)\(", source, re.MULTILINE))
    assert shared_memory <= TARGETS[target][1]


@pytest.mark.parametrize(("name", "batch", "steps"), [("copy", 32, 41), ("omniglot", 16, 50)])
def test_the_papers_sizes_take_few_launches_and_spill_nothing(name, batch, steps):
    figures = measure(name, batch, steps)
    assert 8 <= figures["launches_per_step"] <= 10
    assert figures["spilled_bytes"] == 0


@pytest.mark.parametrize("name", ["ntm-large", "lrua-large"])
def test_large_memories_keep_few_copies_and_spill_nothing(name):
    figures = measure(name, batch=2, steps=256)
    assert 2 * 256**0.5 <= figures["peak_bytes"] / figures["memory_bytes"] <= 80
    assert figures["spilled_bytes"] == 0


def test_64k_slots_train_in_a_gibibyte():
    assert measure("ntm-64k", batch=1, steps=100)["peak_bytes"] <= 2**30


def test_new_batch_sizes_and_lengths_compile_nothing():
    sizes = [(1, 1), (2, 3), (7, 16), (16, 1), (17, 33), (5, 100_000)]
    names = ["ntm-odd", "lrua-large"]
    first, later = with_compiler(compiled.compilations_for_new_sizes, names, sizes)
    assert "replay_kernel" in first
    assert later == []


def test_a_small_memory_alone_takes_one_launch_each_way():
    assert with_compiler(compiled.launches_of_lone_steps, ["copy", "omniglot"]) == [
        [["ntm_forward_kernel", "ntm_backward_kernel"], []],
        [["lrua_forward_kernel", "lrua_backward_kernel"], []],
    ]
