"""A run's results, as pytest-benchmark saves them and in the compact form that is committed."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from bench.goals import Goal


@dataclass
class Row:
    """One case. The dictionaries are by contender."""

    section: str
    name: str
    sizes: str
    kind: str | None = None
    slots: int | None = None
    goals: list[Goal] = field(default_factory=list)
    most_seconds: float | None = None
    most_bytes: int | None = None
    memory_bytes: int | None = None
    traffic_bytes: int | None = None
    quartiles: dict[str, list[float]] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.goals = [Goal(*goal) for goal in self.goals]

    @property
    def seconds(self) -> dict[str, float]:
        return {name: median for name, (_, median, _) in self.quartiles.items()}


@dataclass
class Results:
    machine: dict[str, Any]
    rows: list[Row]

    @classmethod
    def from_runs(cls, paths: list[Path]) -> Self:
        """Read `--benchmark-json` files. A later file replaces whole rows, so ratios never mix."""
        runs = [json.loads(path.read_text()) for path in paths]
        if any(run["machine_info"] != runs[0]["machine_info"] for run in runs):
            raise ValueError("expected runs with the same hardware, thread count and versions")
        rows = {key: row for run in runs for key, row in _rows(run["benchmarks"]).items()}
        commits = dict.fromkeys(_commit(run["commit_info"]) for run in runs)
        when = {"date": runs[-1]["datetime"][:10], "commit": ", ".join(commits)}
        return cls(runs[0]["machine_info"] | when, list(rows.values()))

    @classmethod
    def load(cls, path: Path) -> Self:
        machine, *rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        return cls(machine, [Row(**row) for row in rows])

    def save(self, folder: Path) -> None:
        """One file per kind of device: a line for the machine, then a line per row."""
        if self.machine["tiny"]:
            raise ValueError("expected real timings, got a rehearsal under Triton's interpreter")
        rows = [{key: value for key, value in asdict(row).items() if value} for row in self.rows]
        lines = [json.dumps(line, ensure_ascii=False) + "\n" for line in (self.machine, *rows)]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.machine['device']}.jsonl").write_text("".join(lines), encoding="utf-8")

    @property
    def hardware(self) -> str:
        return self.machine["gpu"] or "{cpu} ({vectors}), {threads} threads".format(**self.machine)

    def section(self, name: str) -> list[Row]:
        return [row for row in self.rows if row.section == name]


def _rows(benchmarks: list[dict[str, Any]]) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for benchmark in benchmarks:
        info, stats = benchmark["extra_info"], benchmark["stats"]
        row = rows.setdefault(benchmark["group"], Row(**info["row"]))
        quartiles = [float(f"{stats[key]:.4g}") for key in ("q1", "median", "q3")]
        row.quartiles[info["contender"]] = quartiles
        if info["peak_bytes"] is not None:
            row.peak_bytes[info["contender"]] = info["peak_bytes"]
    return rows


def _commit(info: dict[str, Any]) -> str:
    return info["id"][:7] + (" with changes" if info["dirty"] else "")
