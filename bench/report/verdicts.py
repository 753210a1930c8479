"""Holding a row against its goals, and against each baseline."""

from collections.abc import Iterator
from typing import NamedTuple

from bench.goals import GRAPH, PLAIN, Goal
from bench.report.results import Row

MIB = 2**20


class Verdict(NamedTuple):
    wanted: str
    measured: str
    met: bool


def goal_verdicts(row: Row) -> Iterator[Verdict]:
    seconds, peak = row.seconds.get("tritonmem"), row.peak_bytes.get("tritonmem")
    for goal in row.goals:
        if comparison := goal.compare(row.seconds):
            yield _verdict(goal, *comparison)
    if row.most_seconds and seconds is not None:
        yield Verdict(f"under {row.most_seconds} s", f"{seconds:.2f} s", seconds < row.most_seconds)
    if row.most_bytes and peak is not None:
        wanted = f"at most {row.most_bytes / MIB:.0f} MiB"
        yield Verdict(wanted, f"{peak / MIB:.0f} MiB", peak <= row.most_bytes)


def losses(row: Row) -> Iterator[str]:
    """How each baseline that beats tritonmem does so."""
    if row.section != "footprint":  # whose times are of one cold call
        for baseline in (*PLAIN, *(name + GRAPH for name in PLAIN)):
            comparison = Goal(baseline, 1).compare(row.seconds)
            if comparison and comparison[0] < 1:
                yield f"{baseline} is {1 / comparison[0]:.2f}× as fast"
    ours = row.peak_bytes.get("tritonmem", 0)
    for baseline, peak in row.peak_bytes.items():
        if baseline in PLAIN and peak < ours:
            yield f"{baseline} needs {(ours - peak) / MIB:.3g} MiB less"


def _verdict(goal: Goal, measured: float, wanted: float) -> Verdict:
    note, met = " (stretch)" * goal.stretch, measured >= wanted
    if wanted < 1:
        cost = f"at most {1 / wanted:.3g}× the time of {goal.baseline}{note}"
        return Verdict(cost, f"{1 / measured:.2f}×", met)
    return Verdict(f"{wanted:g}× {goal.baseline}{note}", f"{measured:.2f}×", met)
