"""The shared loop and the flags, through the copy example."""

import os
import subprocess
import sys
from itertools import chain, repeat
from pathlib import Path

import pytest
import torch

from examples.common.optimizer import Optimizer

ROOT = Path(__file__).parents[2]
# 42 steps make rounds of 3.
SMALL_COPY = "--sequences 84 --batch-size 2 --test-sequences 1 --backend reference"
SMALL_COPY_SCRIPT = """
import os, signal, sys, torch
from dataclasses import replace
from examples.common.optimizer import Optimizer
from examples.copy import __main__ as example

sizes = {f"{split}_sizes": [(1,), (2,)] for split in ("training", "validation", "test")}
example.TASKS["copy"] = replace(example.TASKS["copy"], **sizes)
example.VALIDATION_ROWS = 1
"""
CTRL_C_IN_A_ROUND = """
signal.signal(signal.SIGINT, signal.default_int_handler)
update = Optimizer.step
def step(self, step, steps):
    if step == 16:
        signal.raise_signal(signal.SIGINT)
    update(self, step, steps)
Optimizer.step = step
"""
# Like a kill, os._exit runs no clean-up. Unlike SIGKILL, Windows has it.
KILL_WHILE_SAVING = """
def save(checkpoint, file, save=torch.save):
    save(checkpoint, file)
    if checkpoint["step"] == 18:
        os.fsync = lambda descriptor: (os.ftruncate(descriptor, 1000), os._exit(137))
torch.save = save
"""
NOTE_EACH_RANK = """
update = Optimizer.step
def step(self, step, steps):
    update(self, step, steps)
    torch.save((self.parameters, torch.get_rng_state()), f"rank-{os.environ['RANK']}.pt")
Optimizer.step = step
"""


def run_script(folder, patch, flags, launcher=()):
    (folder / "script.py").write_text(f"{SMALL_COPY_SCRIPT}{patch}example.app()")
    return subprocess.run(
        [sys.executable, *launcher, "script.py", *flags.split()],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": str(torch.get_num_threads())},
        capture_output=True,
        text=True,
    )


def assert_same_weights(first, second):
    torch.testing.assert_close(
        (first.model, first.best), (second.model, second.best), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("patch", "code"),
    [(CTRL_C_IN_A_ROUND, 130), (KILL_WHILE_SAVING, 137)],
    ids=["ctrl-c", "kill"],
)
def test_resume_equals_an_unbroken_run(example, saved, short_copy, tmp_path, patch, code):
    stopped = run_script(tmp_path, patch, SMALL_COPY)
    assert stopped.returncode == code, stopped.stderr
    assert ("--resume" in stopped.stdout) == (patch is CTRL_C_IN_A_ROUND)
    assert saved("runs/copy-1").step == 15
    assert "15 of 42 steps" in example("copy --evaluate")

    example("copy --resume --backend reference")
    example("copy --out unbroken", SMALL_COPY)
    assert saved("runs/copy-1").step == 42
    assert_same_weights(saved("runs/copy-1"), saved("unbroken"))


def test_torchrun_keeps_processes_with_different_data_in_step(saved, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    flags = f"{SMALL_COPY} --sequences 8 --device cpu"
    result = run_script(tmp_path, NOTE_EACH_RANK, flags, [*launcher, "--nproc-per-node=2"])
    assert result.returncode == 0, result.stderr
    (weights, random), (other_weights, other_random) = (
        torch.load(tmp_path / f"rank-{rank}.pt") for rank in range(2)
    )
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    assert not torch.equal(random, other_random)
    assert os.listdir(tmp_path / "runs") == ["copy-1"]
    assert saved("runs/copy-1").metrics["history"][-1]["sequences"] == 8
    assert result.stdout.count("Wrote") == 1


def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(
    example, saved, short_copy, monkeypatch
):
    update = Optimizer.step

    def poison(self, step, steps):
        update(self, step, steps)
        if step == 3:
            self.parameters[0].data.fill_(torch.nan)

    monkeypatch.setattr(Optimizer, "step", poison)
    assert "non-finite in steps 4 to 6" in example("copy --out out", SMALL_COPY, fails=True)
    assert saved("out").step == 3
    assert all(weight.isfinite().all() for weight in saved("out").model.values())


def test_the_weights_with_the_best_validation_are_tested(example, saved, short_copy):
    output = example(short_copy, "--sequences 6 --learning-rate 100 --out wrecked")
    assert "ntm: testing the weights from after 0 of 6 training sequences" in output
    run = saved("wrecked")
    assert run.history[-1]["validation"] > 10 * run.history[0]["validation"]
    assert run.metrics["cost_bits"]["1"] == pytest.approx(8, abs=1)  # untrained: a bit per bit


@pytest.mark.parametrize(("scores", "tested"), [([3, 1, 1, 2], 2), ([3, 2, 4, 1], 3)])
def test_a_run_says_which_weights_it_tests(example, saved, short_copy, monkeypatch, scores, tested):
    results = chain(scores, repeat(0))
    monkeypatch.setattr(
        "examples.copy.__main__.score", lambda *_: {"cost_bits": next(results), "wrong_bits": 0}
    )
    for flags in ("--sequences 6", "--evaluate"):
        output = example(short_copy, flags, "--out out")
        run = saved("out")
        assert [entry["tested"] for entry in run.metrics["history"]] == [
            index == tested for index in range(4)
        ]
        is_last = run.best["rnn.output.bias"].equal(run.model["rnn.output.bias"])
        assert is_last == (tested == 3) == ("testing the weights" not in output)
        assert is_last or "after 4 of 6 training sequences" in output


def test_evaluate_repeats_the_figures_without_training(example, saved, short_copy, monkeypatch):
    example(short_copy, "--sequences 4 --controller gru --out out")
    before = saved("out")
    monkeypatch.delattr(Optimizer, "step")
    example("copy --evaluate --out out")
    assert saved("out").metrics == before.metrics


def test_runs_without_out_get_a_folder_each(example, saved, short_copy):
    example(short_copy, "--sequences 2")
    example(short_copy, "--sequences 4")
    assert [saved(f"runs/copy-{number}").step for number in (1, 2)] == [1, 2]


def test_a_folder_is_overwritten_only_when_asked(example, saved, short_copy, tmp_path):
    example(short_copy, "--sequences 2 --out out")
    (tmp_path / "out/notes.txt").write_text("mine")
    first = saved("out")
    assert "--overwrite" in example(short_copy, "--seed 1 --out out", fails=True)
    assert "holds neither" in example("omniglot --data . --out out --overwrite", fails=True)
    assert_same_weights(saved("out"), first)

    example(short_copy, "--sequences 4 --model lstm --out out --overwrite")
    assert saved("out").step == 2
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_a_reopened_run_must_be_the_same_run(example, short_copy):
    example(short_copy, "--sequences 2 --seed 3 --out out")
    example(short_copy, "--sequences 2 --seed 3 --out out --resume")
    assert "--seed 3, not 0" in example("copy --seed 0 --out out --resume", fails=True)
    assert "a run of copy" in example("regression --out out --resume", fails=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--resume", "no copy run"),
        ("--resume --out nowhere", "settings.json is missing"),
        ("--resume --overwrite", "only one of"),
        ("--learning-rate nan", "positive number"),
        ("--sequences 0", "--sequences"),
        ("--cuda-graphs --device cpu", "needs a GPU"),
        ("--backend numba --device cuda", "numba runs on the CPU, and --device cuda"),
        ("--backend numba --cuda-graphs", "numba runs on the CPU, and --cuda-graphs"),
        ("--model lstm --controller gru", "--controller"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(example, tmp_path, flags, message):
    assert message in example("copy", flags, fails=True)
    assert not os.listdir(tmp_path)


@pytest.mark.card
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graphs_give_the_same_losses(example, saved, short_copy):
    example(short_copy, "--sequences 40 --out eager")
    example(short_copy, "--sequences 40 --out graphs --cuda-graphs")
    eager, graphs = ([x["loss"] for x in saved(out).history[1:]] for out in ("eager", "graphs"))
    assert graphs == pytest.approx(eager, rel=1e-3)
