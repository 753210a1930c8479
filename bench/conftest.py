"""Options, markers, and handing measurements to pytest-benchmark."""

import importlib
import os

import pytest

from bench.machine import describe_machine
from bench.settings import TINY

if TINY:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported
    importlib.import_module("tests.gpu.interpreter").install()


def pytest_addoption(parser):
    add = parser.getgroup("tritonmem benchmarks").addoption
    add("--extra", action="store_true", help="also run the benchmarks marked `extra`")
    add("--turns", type=int, default=3, help="how often each contender takes a turn")
    add("--random-shapes", type=int, default=0, help="add this many training steps, named random-*")
    add("--shape-seed", type=int, default=0, help="the seed that they are drawn from")


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: a two-minute selection, against PyTorch alone")
    config.addinivalue_line("markers", "extra: left out unless --extra or -m is given")
    if not config.option.markexpr and not config.getoption("extra", False):
        config.option.markexpr = "not extra"


class Playback:
    """A clock that shows pytest-benchmark times taken elsewhere.

    It would time each contender in one stretch and in this process. Ours take turns, or need a
    fresh process.
    """

    now = 0.0

    @classmethod
    def read(cls):
        return cls.now

    @classmethod
    def advance(cls, durations):
        cls.now += next(durations)


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.benchmark(timer=Playback.read))


@pytest.fixture
def record(benchmark):
    """Save a contender's times in the case's table. `facts` are fields of a report's `Row`."""

    def save(section, name, contender, seconds, peak_bytes=None, **facts):
        benchmark.group = f"{section}: {name}"
        benchmark.extra_info.update(
            contender=contender,
            peak_bytes=peak_bytes,
            row={"section": section, "name": name, **facts},
        )
        benchmark.pedantic(Playback.advance, args=[iter(seconds)], rounds=len(seconds))

    return save


def pytest_benchmark_update_json(output_json):
    output_json["machine_info"] = describe_machine(output_json["machine_info"]["cpu"])
    for benchmark in output_json["benchmarks"]:
        del benchmark["params"]
        benchmark["stats"].pop("data", None)  # every single call's time: tens of megabytes
