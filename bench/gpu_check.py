"""`python bench/gpu_check.py`: all that only a GPU can show, in one results file.

It needs no install and no network, goes on after a failure, and stops within eight minutes.
"""

import contextlib
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

ROOT = Path(__file__).resolve().parents[1]
CHECKS_SECONDS = 260  # for the tests, the sanitizers and the copy task, which run side by side
FORMS_SECONDS = 35  # for the timings, which then have the card to themselves
BENCHMARK_SECONDS = 170
MAX_WRONG_BITS = 0.1  # per sequence of length 20
KEPT_OUTPUT = 6000  # characters
TINY_SIZES = {"TRITONMEM_BENCH_TINY": "1"}

PYTEST = (sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")
KERNEL_TESTS = "tests/gpu/test_tilings.py", "tests/gpu/test_both_forms.py"
LARGE_TESTS = "tests/gpu/test_on_card.py"  # in one process, as they can fill the card


@dataclass
class Check:
    """A command, and how to read its figures into the result once it has passed."""

    name: str
    command: Sequence[str]
    read: Callable[[], dict[str, Any]] = dict
    environment: dict[str, str] = field(default_factory=dict)


def pytest_checks(rehearse: bool) -> list[Check]:
    """Most of these tests' time goes to compiling, so they are dealt out among the cores."""

    def select(rehearsed: str) -> tuple[str, ...]:
        return "-m", "card", "-k", rehearsed if rehearse else ""

    shards = 1 if rehearse else min(max((os.cpu_count() or 1) - 5, 1), 11)
    tests = *PYTEST, "tests", f"--ignore={LARGE_TESTS}", *select("total_erasure")
    return [
        Check("card", (*PYTEST, LARGE_TESTS, *select("captured"))),
        *(
            Check(f"tests {index + 1}/{shards}", (*tests, f"--shard={index}/{shards}"))
            for index in range(shards)
        ),
    ]


def sanitizer_checks(sanitizer: str | None) -> list[Check]:
    """Without a sanitizer, to rehearse, the first of the same tests runs bare."""
    tests = (
        *PYTEST,
        *KERNEL_TESTS,
        "-k",
        "(test_functions or test_replay) and not (walked or cublas)",
    )
    # Each tensor gets an allocation of its own, or an overrun would land in torch's cache unseen.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    # Neither torch's kernels nor the harmless API errors of its start-up count.
    options = "--error-exitcode 1 --report-api-errors no --kernel-name regex=^[a-z_]+_kernel$"
    checks = []
    for tool in ("memcheck", "racecheck"):
        bare = [*tests, "--shard=0/100"]
        command = [sanitizer, "--tool", tool, *options.split(), *tests] if sanitizer else bare
        checks.append(Check(tool, command, environment=environment))
    return checks


def copy_check(folder: Path, rehearse: bool) -> Check:
    def read() -> dict[str, Any]:
        wrong_bits = json.loads((folder / "metrics.json").read_text())["wrong_bits"]
        learned = wrong_bits["20"] < MAX_WRONG_BITS
        return {"wrong_bits": wrong_bits, "status": "passed" if learned or rehearse else "failed"}

    # The example's tests on 120 steps would take the interpreter minutes.
    flags = "reference --sequences 2 --test-sequences 1" if rehearse else "triton"
    command = sys.executable, "-m", "examples.copy", "--out", str(folder), "--backend"
    return Check("copy", (*command, *flags.split()), read)


def forms_check(file: Path, rehearse: bool) -> Check:
    def read() -> dict[str, Any]:
        return {"cases": json.loads(file.read_text())}

    command = sys.executable, "-m", "bench.forms", str(file)
    return Check("forms", command, read, TINY_SIZES if rehearse else {})


def benchmark_check(file: Path, rehearse: bool) -> Check:
    def read() -> dict[str, Any]:
        found = json.loads(file.read_text())["benchmarks"]
        return {"benchmarks": {x["name"]: summarise(x) for x in found}}

    def summarise(benchmark: dict[str, Any]) -> dict[str, Any]:
        seconds = {name: benchmark["stats"][name] for name in ("q1", "median", "q3")}
        return {"seconds": seconds, **benchmark["extra_info"]}

    command = *PYTEST, "bench", "-m", "quick", f"--benchmark-json={file}"
    return Check("benchmarks", command, read, TINY_SIZES if rehearse else {})


def run(check: Check, environment: dict[str, str], seconds: float | None) -> dict[str, Any]:
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            check.command,
            cwd=ROOT,
            env=environment | check.environment,
            stdout=log,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        try:
            status = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        output = log.read()[-KEPT_OUTPUT:]
    result = {"status": status, "seconds": round(time.monotonic() - start)}
    if status == "passed":
        try:
            result |= check.read()
        except (OSError, KeyError, ValueError) as error:
            result["status"], output = "failed", f"{output}\nunreadable figures: {error!r}"
    lines = output.strip().splitlines()
    result["output"] = lines[-1:] if result["status"] == "passed" else lines
    print(f"{check.name:14}{result['status']:10}{result['seconds']:4} s", flush=True)
    return result


def describe_machine(rehearse: bool) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("triton", "numba", "numpy"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "card": "none: a rehearsal on the CPU" if rehearse else torch.cuda.get_device_name(),
        "versions": {**versions, "cuda": torch.version.cuda, "hip": torch.version.hip},
    }


def main(
    out: Annotated[Path, typer.Option(help="The results file.")] = Path("gpu-check.json"),
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Try every command at tiny sizes, with no GPU.")
    ] = False,
) -> None:
    """Run tritonmem's tests, sanitizers, copy task, forms and quick benchmarks on the GPU."""
    if not rehearse and not torch.cuda.is_available():
        sys.exit("gpu-check needs a GPU, and torch finds none. --rehearse runs without one.")
    path = [str(ROOT), str(ROOT / "kernels"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
    environment["NVIDIA_TF32_OVERRIDE"] = "0"  # or the float32 reference would loosen the bound
    environment["TRITON_INTERPRET"] = str(int(rehearse))
    if rehearse:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    results: dict[str, Any] = {}
    report = {**describe_machine(rehearse), "checks": results}
    out.parent.mkdir(parents=True, exist_ok=True)

    def run_together(checks: list[Check], seconds: float, **settings: str) -> None:
        def run_one(check: Check) -> dict[str, Any]:
            return run(check, environment | settings, None if rehearse else seconds)

        with ThreadPoolExecutor(1 if rehearse else len(checks)) as pool:
            for check, result in zip(checks, pool.map(run_one, checks), strict=True):
                results[check.name] = result
                out.write_text(json.dumps(report, indent=2) + "\n")

    with tempfile.TemporaryDirectory() as folder:
        forms = forms_check(Path(folder, "forms.json"), rehearse)
        # A first run beside the tests compiles the forms' kernels; its times would mean nothing.
        compiling = replace(forms, name="compiling", read=dict)
        checks = [*pytest_checks(rehearse), copy_check(Path(folder, "copy"), rehearse), compiling]
        places = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
        sanitizer = None if rehearse else shutil.which("compute-sanitizer", path=places)
        if sanitizer or rehearse:
            checks += sanitizer_checks(sanitizer)
        else:
            results["compute-sanitizer"] = {"status": "not installed"}
        run_together(checks, CHECKS_SECONDS, OMP_NUM_THREADS="1")
        run_together([forms], FORMS_SECONDS)
        run_together([benchmark_check(Path(folder, "bench.json"), rehearse)], BENCHMARK_SECONDS)

    failed = [name for name, x in results.items() if x["status"] in ("failed", "timed out")]
    print(f"Results are in {out}.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    typer.run(main)
