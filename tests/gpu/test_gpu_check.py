"""How gpu-check reports. `--rehearse` tries its commands."""

import json
import subprocess
import sys

import pytest
import torch

from bench import forms, gpu_check
from bench.gpu_check import Check
from bench.shape import Shape
from tritonmem_kernels.gpu import time_loop
from tritonmem_kernels.gpu.forms import Form


def python(name, code, **options):
    return Check(name, (sys.executable, "-c", code), **options)


def test_it_refuses_to_run_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="needs a GPU"):
        gpu_check.main(tmp_path / "results.json")


def test_it_goes_on_after_failures_and_names_them(tmp_path, monkeypatch):
    checks = [
        python("broken", "raise SystemExit('the reason')"),
        python("unreadable", "", read=lambda: {}["wrong_bits"]),
    ]
    monkeypatch.setattr(gpu_check, "pytest_checks", lambda *_: checks)
    monkeypatch.setattr(gpu_check, "sanitizer_checks", lambda *_: [])
    monkeypatch.setattr(gpu_check, "copy_check", lambda *_: python("copy", ""))
    monkeypatch.setattr(gpu_check, "forms_check", lambda *_: python("forms", ""))
    last = python("benchmarks", "", read=lambda: {"figure": 1})
    monkeypatch.setattr(gpu_check, "benchmark_check", lambda *_: last)
    with pytest.raises(SystemExit, match=r"Failed: broken, unreadable$"):
        gpu_check.main(tmp_path / "results.json", rehearse=True)
    report = json.loads((tmp_path / "results.json").read_text())
    assert report["versions"]["torch"] == torch.__version__
    assert report["checks"]["broken"]["output"] == ["the reason"]
    assert report["checks"]["benchmarks"]["figure"] == 1


def test_a_check_that_hangs_is_stopped():
    hanging = python("hanging", "import threading; threading.Event().wait()")
    assert gpu_check.run(hanging, {}, seconds=0.1)["status"] == "timed out"


def test_tests_are_selected_by_their_fixtures():
    files = "tests/workflows/test_compile.py", "tests/test_backends.py"
    command = *gpu_check.PYTEST, "--collect-only", "-m", "card", *files
    selected = subprocess.run(command, cwd=gpu_check.ROOT, capture_output=True, text=True).stdout
    assert "test_inductor" in selected  # which takes a device, and names no back end
    assert "test_model_on_auto_defers_to_its_memory[triton-ntm]" in selected
    assert "numba" not in selected
    assert "test_triton_refuses_cpu_tensors" not in selected


@pytest.mark.parametrize(("limit", "slots"), [("SEQUENCE_WEIGHTS", 7), ("PRODUCT_WEIGHTS", 40_000)])
def test_the_timed_sides_are_two_forms(limit, slots, monkeypatch):
    chosen = []
    monkeypatch.setattr(time_loop, "schedule", lambda _, __, form, ___: chosen.append(form) or [])
    monkeypatch.setattr(
        forms, "take_turns", lambda runs, turns: [run() for run in runs.values()] and {}
    )
    monkeypatch.setattr("bench.shape.BACKEND", "triton")
    forms.time_both_sides(limit, Shape("ntm", batch=1, steps=1, slots=slots, width=4))
    within, past = chosen[0], chosen[-1]
    assert within == Form(limit == "SEQUENCE_WEIGHTS", gates=True, interface=True)
    assert past == Form(False, gates=limit == "SEQUENCE_WEIGHTS", interface=True)
