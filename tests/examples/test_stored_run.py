"""A run that a release left after one of its three steps still evaluates and resumes.

Never make its archive again: add a new one for a new release.
"""

import shutil
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).parents[1] / "stored" / "0.1.0-copy-run.zip"


def test_a_stored_run_evaluates_and_resumes(example, saved, no_pictures, tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path / "out")
    assert "1 of 3 steps" in example("copy --evaluate --out out --device cpu")
    assert saved("out").metrics["cost_bits"]["20"] == pytest.approx(160.3102, rel=1e-5)

    example("copy --resume --out out --device cpu")
    losses = [entry["loss"] for entry in saved("out").history[1:]]
    assert losses == pytest.approx([0.691992, 0.699439, 0.703302], rel=1e-4)
