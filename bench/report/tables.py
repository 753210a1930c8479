"""A run's results as Markdown."""

from collections.abc import Callable, Iterator

from bench.goals import GRAPH, PLAIN, Goal
from bench.report.results import Results, Row
from bench.report.verdicts import MIB, goal_verdicts, losses

SECTIONS = {
    "training": "Training step",
    "bandwidth": "Training step with a memory that no cache holds",
    "slots": "Training step against slots",
    "shapes": "Training step at other shapes and with other controllers",
    "random": "Training step at random shapes",
    "masks": "Training step with lengths and with resets",
    "own-controller": "Training step with your own controller",
    "changed": "Training step with a LayerNorm-LSTM controller, or a loss through `trace`",
    "inference": "Inference on a whole sequence",
    "step": "`rnn.step` under `no_grad`, called once per step",
    "in-place": "`rnn.step(inplace=True)`, beside the same steps in one call",
    "memories": "A memory alone, forward and backward",
    "functions": "Functions, forward and backward",
    "scaling": "Ten times the slots, ten times the steps",
    "first-step": "First training step in a process",
    "footprint": "Peak memory growth of a training step",
}


def render(results: Results, chart: str | None) -> str:
    """`chart` is the link to the image of time against slots."""
    machine = results.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [
        f"## Results on {results.hardware}",
        f"{machine['system']}; {versions}. Measured on {machine['date']} at {machine['commit']}.",
        *([f"![Time of a training step against slots]({chart})"] if chart else []),
        "### Losses and missed goals",
        _shortfalls(results.rows),
    ]
    for section, title in SECTIONS.items():
        if rows := results.section(section):
            columns = _footprint_columns if section == "footprint" else _time_columns
            parts += [f"### {title}", _table(rows, columns)]
    return "\n\n".join(parts) + "\n"


def _shortfalls(rows: list[Row]) -> str:
    def columns(row: Row) -> Iterator[tuple[str, str]]:
        missed = [f"{x.wanted}: {x.measured}" for x in goal_verdicts(row) if not x.met]
        yield "Loses", "<br>".join(losses(row))
        yield "Misses", "<br>".join(missed)

    short = [row for row in rows if any(cell for _, cell in columns(row))]
    return _table(short, columns) if short else "None in this run."


def _time_columns(row: Row) -> Iterator[tuple[str, str]]:
    for name, seconds in row.seconds.items():
        yield f"{name}, ms", _three_figures(1e3 * seconds)
    if comparison := Goal("fastest", 1).compare(row.seconds):
        yield "Speed-up", f"{comparison[0]:.2f}×"
    if graphed := [x[0] for name in PLAIN if (x := Goal(name + GRAPH, 1).compare(row.seconds))]:
        yield "Speed-up with graphs", f"{min(graphed):.2f}×"
    if row.traffic_bytes:
        rates = {name: row.traffic_bytes / seconds for name, seconds in row.seconds.items()}
        yield "GB/s", "<br>".join(f"{name} {rate / 1e9:.0f}" for name, rate in rates.items())
    peaks = row.peak_bytes.items()
    yield "Peak MiB", "<br>".join(f"{name} {_three_figures(peak / MIB)}" for name, peak in peaks)
    yield _goals_column(row)


def _footprint_columns(row: Row) -> Iterator[tuple[str, str]]:
    assert row.memory_bytes
    for name, peak in row.peak_bytes.items():
        yield name, f"{_three_figures(peak / MIB)} MiB, {peak / row.memory_bytes:.0f} \\|M\\|"
    yield _goals_column(row)


def _goals_column(row: Row) -> tuple[str, str]:
    return "Goal: measured", "<br>".join(
        f"{x.wanted}: {x.measured}" + ("" if x.met else " **missed**") for x in goal_verdicts(row)
    )


def _three_figures(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def _table(rows: list[Row], columns: Callable[[Row], Iterator[tuple[str, str]]]) -> str:
    """Columns that are empty in every row are left out."""
    records = [{"Case": row.name, "Sizes": row.sizes, **dict(columns(row))} for row in rows]
    fullest_first = sorted(records, key=len, reverse=True)
    titles = dict.fromkeys(title for record in fullest_first for title in record)
    used = [title for title in titles if any(record.get(title) for record in records)]
    cells = [[record.get(title, "") for title in used] for record in records]
    return "\n".join(f"| {' | '.join(line)} |" for line in [used, ["---"] * len(used), *cells])
