"""What the compiler and the launchers show without a card."""

import re
from pathlib import Path

import pytest

from tests.gpu import compiled
from tests.gpu.stand_in import TARGETS
from tests.support.process import call_in_fresh_process
from tritonmem_kernels import gpu

# Memory, batch and steps.
PAPERS = [("copy", 32, 41), ("omniglot", 16, 50)]
LARGE = [("ntm-large", 2, 256), ("lrua-large", 2, 256), ("ntm-64k", 1, 100)]


def with_compiler(function, *arguments):
    return call_in_fresh_process(function, *arguments, TRITON_INTERPRET="0")


@pytest.fixture(scope="module")
def figures():
    return with_compiler(compiled.measure_training, PAPERS + LARGE)


@pytest.mark.parametrize("target", TARGETS)
def test_every_kernel_compiles_within_shared_memory(target):
    """The smallest and largest sizes are tried on one card of each maker."""
    source = "".join(path.read_text() for path in Path(gpu.__file__).parent.rglob("*.py"))
    thorough = target in ("sm_90", "gfx942")
    kernels, shared_memory = with_compiler(compiled.compile_everything, target, thorough)
    assert kernels == sorted(re.findall(r"^def (\w+_kernel)\(", source, re.MULTILINE))
    assert shared_memory <= TARGETS[target][1]


@pytest.mark.parametrize("name", ["copy", "omniglot", "ntm-large", "lrua-large"])
def test_nothing_spills(figures, name):
    assert figures[name]["spilled_bytes"] == 0


def test_no_tensor_cores_and_no_atomics(figures):
    assert not any(x["forbidden_instructions"] for x in figures.values())


@pytest.mark.parametrize("name", ["copy", "omniglot"])
def test_launches_per_step(figures, name):
    assert 8 <= figures[name]["launches_per_step"] <= 10


@pytest.mark.parametrize("name", ["ntm-large", "lrua-large"])
def test_footprint_of_256_steps(figures, name):
    copies = figures[name]["peak_bytes"] / figures[name]["memory_bytes"]
    assert 2 * 256**0.5 <= copies <= 80


def test_64k_slots_train_in_a_gibibyte(figures):
    assert figures["ntm-64k"]["peak_bytes"] <= 2**30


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
