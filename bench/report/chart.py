"""The chart of time against slots."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bench.goals import GRAPH, PLAIN
from bench.report.results import Results, Row


def draw(runs: list[Results], path: Path) -> None:
    """A row of panels for each run, and a panel for each kind of memory."""
    figure = Figure(figsize=(10, 4 * len(runs)), dpi=100, layout="constrained")
    for results, panel in zip(runs, figure.subfigures(len(runs), squeeze=False)[:, 0], strict=True):
        panel.suptitle(results.hardware)
        for kind, axes in zip(("ntm", "lrua"), panel.subplots(1, 2, sharey=True), strict=True):
            rows = [row for row in results.section("slots") if row.kind == kind]
            for color, name in enumerate(("tritonmem", *PLAIN)):
                for label, style in ((name, "o-"), (name + GRAPH, "o--")):
                    if points := _points(rows, label):
                        slots, low, median, high = np.transpose(points)
                        axes.plot(slots, median, style, color=f"C{color}", label=label)
                        axes.fill_between(slots, low, high, color=f"C{color}", alpha=0.2)
            axes.set(title=kind.upper(), xlabel="slots", xscale="log", yscale="log")
            axes.set_ylabel("ms per training step (lower is better)")
            axes.set_xticks([row.slots for row in rows], [f"{row.slots:,}" for row in rows])
            axes.set_xticks([], minor=True)
            axes.grid(alpha=0.3)
            if rows:
                axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def _points(rows: list[Row], contender: str) -> list[list]:
    """Slots, then the quartiles in milliseconds."""
    timed = [row for row in rows if contender in row.quartiles]
    return sorted([row.slots, *(1e3 * x for x in row.quartiles[contender])] for row in timed)
