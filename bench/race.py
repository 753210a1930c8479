"""Measuring all of a case's contenders together."""

import gc
from dataclasses import dataclass, field

import numpy as np
import torch

from bench.cases import Case
from bench.contenders import build_for, does_the_work
from bench.goals import GRAPH
from bench.peak import peak_growth
from bench.plain.pytorch import Array
from bench.settings import ON_GPU
from bench.timing import take_turns

# Loose, as rounding can flip LRUA's choice of slot. tests/bench holds the baselines tighter.
TOLERANCE = 1e-2


@dataclass
class Outcome:
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int | None = None
    error: Exception | None = None


def race(case: Case, names: tuple[str, ...], turns: int) -> dict[str, Outcome]:
    """A contender that fails, or whose result is not the first one's, leaves the others running."""
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    outcomes, runs, expected = {name: Outcome() for name in names}, {}, None
    for name, outcome in outcomes.items():
        try:
            run = build_for(case, name)
            output = run().outputs[0]
            if does_the_work(name):
                output = to_numpy(output)
                expected = output if expected is None else expected
                _check_close(output, expected)
                if ON_GPU and not name.endswith(GRAPH):
                    outcome.peak_bytes = peak_growth(run)
            runs[name] = run
        except Exception as error:
            outcome.error = error
    for name, seconds in take_turns(dict(runs), turns).items():
        outcomes[name].seconds = seconds
    return outcomes


def to_numpy(array: Array) -> np.ndarray:
    return array.numpy(force=True) if isinstance(array, torch.Tensor) else np.asarray(array)


def _check_close(output: np.ndarray, expected: np.ndarray) -> None:
    error = np.linalg.norm(output - expected) / np.linalg.norm(expected)
    if not error <= TOLERANCE:
        raise AssertionError(f"the result differs from the first contender's by {error:.2g}")
