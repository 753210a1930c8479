from pathlib import Path
from typing import Annotated

import typer

from bench.report.chart import draw
from bench.report.results import Results
from bench.report.tables import render

START = "<!-- From here on, `python -m bench.report` writes this page. -->\n"
CHART = "images/performance.png"
ROOT = Path(__file__).parents[2]

app = typer.Typer(add_completion=False)


@app.command()
def report(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, dir_okay=False, help="Files from `--benchmark-json`."),
    ] = None,
    show: Annotated[bool, typer.Option(help="Print the tables of RUNS and write nothing.")] = False,
    saved: Annotated[Path, typer.Option(help="The compact results.")] = ROOT / "bench/results",
    page: Annotated[Path, typer.Option(help="The page to rewrite.")] = ROOT / "docs/performance.md",
) -> None:
    """Replace a device's saved results with RUNS, then rewrite the page's tables and chart."""
    try:
        if show:
            shown = [Results.from_runs(runs)] if runs else load_saved(saved)
            print(*(render(results, None) for results in shown), sep="\n")
            return
        if runs:
            Results.from_runs(runs).save(saved)
        write_page(load_saved(saved), page)
    except (FileNotFoundError, ValueError) as error:
        raise typer.BadParameter(str(error)) from error


def load_saved(folder: Path) -> list[Results]:
    paths = sorted(folder.glob("*.jsonl"))
    if not paths:
        raise ValueError(f"expected a run, or saved results in {folder}")
    return [Results.load(path) for path in paths]


def write_page(runs: list[Results], page: Path) -> None:
    method, marker, _ = page.read_text(encoding="utf-8").partition(START)
    if not marker:
        raise ValueError(f"expected the line {START.strip()} in {page}")
    charted = [results for results in runs if results.section("slots")]
    if charted:
        draw(charted, page.parent / CHART)
    tables = [render(results, CHART if results in charted[:1] else None) for results in runs]
    page.write_text("\n".join([method + marker, *tables]), encoding="utf-8")


if __name__ == "__main__":
    app()
