"""Runs that a release left after one of their three steps still evaluate and resume.

The models have their full size. All but copy's began with one hidden unit that was not zero, so
that they compress. Never make an archive again: add a new one for a new release.
"""

import json

import pytest
import torch
from torch.utils._pytree import tree_map_only

# What the release's own --resume gave.
LOSSES = {
    "copy": {"ntm": [0.691992, 0.699439, 0.703302]},
    "omniglot": {"mann": [0.693932, 0.692908, 0.693464]},
    "regression": {
        "mann": [1.510949, 2.210432, 1.433020],
        "ntm": [1.498818, 2.303692, 1.483259],
        "lstm": [1.417635, 2.260915, 1.485795],
    },
    "slot_filling": {
        "feedforward": [1.600535, 1.604602, 1.593933],
        "rnn": [1.635374, 1.620275, 1.624417],
        "lstm": [1.587987, 1.601707, 1.581638],
        "mann": [1.585539, 1.600622, 1.579093],
    },
}


def test_the_stored_copy_run_evaluates(example, saved, unpack):
    assert "1 of 3 steps" in example(unpack("copy"), "--evaluate")
    assert saved("out").metrics["cost_bits"]["20"] == pytest.approx(160.3102, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("omniglot", ["accuracy"]),
        ("regression", ["negative_log_likelihood"]),
        ("slot_filling", ["span_f1", "sentences"]),
    ],
)
def test_a_stored_run_evaluates_to_its_own_metrics(example, unpack, tmp_path, name, figures):
    command, metrics = unpack(name), tmp_path / "out/metrics.json"
    before = json.loads(metrics.read_bytes())
    metrics.unlink()
    assert "1 of 3 steps" in example(command, "--evaluate")
    after = json.loads(metrics.read_bytes())
    for key in figures:
        expected = tree_map_only(float, lambda x: pytest.approx(x, rel=1e-4), before[key])
        assert after[key] == expected


@pytest.mark.parametrize("name", LOSSES)
def test_a_stored_run_resumes_with_the_releases_losses(example, unpack, tmp_path, name):
    example(unpack(name), "--resume")
    for model, expected in LOSSES[name].items():
        checkpoint = torch.load(tmp_path / f"out/checkpoint-{model}.pt")
        losses = [entry["loss"] for entry in checkpoint["history"][1:]]
        assert losses == pytest.approx(expected, rel=1e-5)
        # A fresh optimizer would have counted only the last two steps.
        assert [int(part["state"][0]["step"]) for part in checkpoint["optimizer"]] == [3, 3]
