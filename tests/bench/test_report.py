"""The report, on made-up runs."""

import json

import pytest
from typer.testing import CliRunner

from bench.cases import fixed_cases
from bench.goals import Goal
from bench.machine import describe_machine
from bench.report.__main__ import CHART, START, app
from bench.report.tables import SECTIONS


def row(section, name, seconds, peak_bytes=None, **facts):
    """The benchmarks of one case, as pytest-benchmark saves them."""
    facts |= {"section": section, "name": name, "sizes": "some sizes"}
    return [
        {
            "group": f"{section}: {name}",
            "stats": dict.fromkeys(("q1", "median", "q3"), time),
            "extra_info": {"contender": contender, "peak_bytes": peak_bytes, "row": facts},
        }
        for contender, time in seconds.items()
    ]


@pytest.fixture
def page(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(f"The method.\n{START}An old table.\n")
    return page


def report(page, *rows, **machine):
    """Without rows, the report uses those saved earlier."""
    run = {
        "machine_info": describe_machine({}) | machine,
        "commit_info": {"id": "0123456789", "dirty": False},
        "datetime": "2020-01-01T00:00",
        "benchmarks": [benchmark for benchmarks in rows for benchmark in benchmarks],
    }
    path = page.parent / "run.json"
    path.write_text(json.dumps(run))
    options = ["--page", str(page), "--saved", str(page.parent / "saved")]
    return CliRunner().invoke(app, [str(path)] * bool(rows) + options).exit_code


def test_losses_and_missed_goals_are_listed(page):
    goals = [Goal("fastest", 3)]
    status = report(
        page,
        row("training", "ahead", {"tritonmem": 1, "eager": 9, "jax": 4}, goals=goals),
        row("training", "short", {"tritonmem": 1, "eager": 9, "jax": 2}, goals=goals),
        row("functions", "beaten", {"tritonmem": 3, "compiled": 2}),
        row("masks", "dear", {"tritonmem": 3, "unmasked": 2}, goals=[Goal("unmasked", 1 / 1.2)]),
        row("first-step", "slow", {"tritonmem": 31}, most_seconds=30),
        row("footprint", "big", {"tritonmem": 1}, 2**22, most_bytes=2**21, memory_bytes=2**20),
    )
    assert status == 0
    listed = page.read_text(encoding="utf-8").split("###")[1]
    assert "ahead" not in listed
    assert "3× fastest: 2.00×" in listed
    assert "compiled is 1.50× as fast" in listed
    assert "at most 1.2× the time of unmasked: 1.50×" in listed
    assert "under 30 s: 31.00 s" in listed
    assert "at most 2 MiB: 4 MiB" in listed


def test_the_page_keeps_its_method_and_can_be_rebuilt_from_saved_results(page):
    rows = [row("slots", f"{n}", {"tritonmem": n, "jax": 2}, kind="ntm", slots=n) for n in (1, 8)]
    assert report(page, *rows) == 0
    written = page.read_bytes()
    assert written.startswith(f"The method.\n{START}".encode())
    assert b"An old table" not in written
    assert (page.parent / CHART).stat().st_size

    page.write_text(f"The method.\n{START}")
    assert report(page) == 0
    assert page.read_bytes() == written


def test_a_gpu_run_compares_graphs_with_graphs_and_gives_bandwidth(page):
    seconds = {"tritonmem": 4, "eager": 8, "tritonmem-graph": 1, "eager-graph": 5, "device-copy": 2}
    huge = row("bandwidth", "huge", seconds, traffic_bytes=8e9)
    assert report(page, huge, device="cuda", gpu="Some card") == 0
    text = page.read_text(encoding="utf-8")
    assert "| 2.00× | 5.00× | tritonmem 2<br>" in text
    assert "device-copy 4" in text


def test_a_rehearsal_never_reaches_the_page(page):
    assert report(page, row("training", "any", {"tritonmem": 1}), tiny=True) != 0
    assert "An old table" in page.read_text()
    assert not (page.parent / "saved").exists()


@pytest.mark.parametrize(("products", "wanted"), [(1.9, 2), (2.1, 1)])
def test_a_product_bound_case_need_only_be_no_slower(products, wanted):
    seconds = {"tritonmem": 4, "compiled": 6, "products": products}
    assert Goal("compiled", 2).compare(seconds) == (1.5, wanted)


def test_every_case_has_a_table():
    assert {case.section for case in fixed_cases()} <= set(SECTIONS)
