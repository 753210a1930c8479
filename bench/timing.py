"""Timing contenders in turns, so that a change in the machine's speed hits them alike."""

import time
from collections.abc import Callable

import torch

from bench.settings import ON_GPU, TINY

TURN_SECONDS = 0.1


def time_once(run: Callable[[], object]) -> float:
    """Wall-clock seconds, from an idle device until it is idle again."""
    _synchronize()
    start = time.perf_counter()
    run()
    _synchronize()
    return time.perf_counter() - start


def take_turns(runs: dict[str, Callable[[], object]], turns: int) -> dict[str, list[float]]:
    """Return the seconds that each call took."""
    if TINY:
        return {name: [time_once(run)] for name, run in runs.items()}
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(turns):
        for name, run in runs.items():
            _repeat(run)  # warms up, and outlasts the previous contender's spinning threads
            times[name] += _repeat(run)
    return times


def _repeat(run: Callable[[], object]) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while not times or time.perf_counter() < end:
        times.append(time_once(run))
    return times


def _synchronize() -> None:
    if ON_GPU:
        torch.cuda.synchronize()
