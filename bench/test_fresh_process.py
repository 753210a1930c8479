"""What only a new process can show: the wait for a first training step, and its peak memory."""

import os
import subprocess
import sys

import pytest

from bench.cases import SMALL
from bench.contenders import sized
from bench.footprint import FOOTPRINTS
from bench.peak import MEASURABLE
from bench.settings import TINY
from bench.workloads import Sequence

MOST_SECONDS = {"cold-cache": 30, "warm-cache": 2}


def numbers_from(module, *arguments, **environment):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    command = [sys.executable, "-m", module, *arguments]
    printed = subprocess.check_output(command, env=environment, text=True)
    return [float(word) for word in printed.splitlines()[-1].split()]


@pytest.fixture(scope="module", params=["ntm", pytest.param("lrua", marks=pytest.mark.extra)])
def first_steps(request, tmp_path_factory):
    """The kind of memory, and the seconds of two processes that share caches, empty at first."""
    names = ("NUMBA_CACHE_DIR", "TRITON_CACHE_DIR")
    caches = {name: str(tmp_path_factory.mktemp(name)) for name in names}
    kind = request.param
    return kind, {cache: numbers_from("bench.first_step", kind, **caches) for cache in MOST_SECONDS}


@pytest.mark.parametrize("cache", MOST_SECONDS)
def test_first_step(record, first_steps, cache):
    kind, seconds = first_steps
    facts = {"sizes": sized(Sequence(SMALL[kind])).describe(), "most_seconds": MOST_SECONDS[cache]}
    record("first-step", f"{kind}-{cache}", "tritonmem", seconds[cache], **facts)


@pytest.mark.skipif(not MEASURABLE, reason="reads the peak from Linux's /proc")
@pytest.mark.parametrize(
    ("name", "contender"),
    [
        pytest.param(name, contender, marks=[pytest.mark.extra] * (contender == "compiled"))
        for name, footprint in FOOTPRINTS.items()
        for contender in ("tritonmem", *footprint.baselines)
        if not (TINY and contender == "compiled")
    ],
)
def test_footprint(record, name, contender):
    # glibc then returns freed arrays at once. Its heap's gaps would double eager PyTorch's figure.
    allocator = {"MALLOC_MMAP_THRESHOLD_": "65536"}
    peak_bytes, seconds = numbers_from("bench.footprint", name, contender, **allocator)
    shape = sized(Sequence(FOOTPRINTS[name].shape)).shape
    facts = {"memory_bytes": shape.memory_bytes, "most_bytes": FOOTPRINTS[name].most_bytes}
    record(
        "footprint", name, contender, [seconds], int(peak_bytes), sizes=shape.describe(), **facts
    )
