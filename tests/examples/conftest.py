"""Runs the examples' command lines in this process, at small sizes and on generated data."""

import importlib
import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from typer.testing import CliRunner

from examples.copy.tasks import TASKS

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def example(tmp_path, monkeypatch):
    """`example("copy --seed 1", path)` runs in an empty folder, and checks how the run ended."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        name, *flags = (
            word for x in arguments for word in (x.split() if isinstance(x, str) else [str(x)])
        )
        app = importlib.import_module(f"examples.{name}.__main__").app
        result = CliRunner().invoke(app, flags, catch_exceptions=False, env={"COLUMNS": "200"})
        assert bool(result.exit_code) == fails, result.output
        return result.output

    return run


@pytest.fixture
def saved(tmp_path):
    """`saved("out")` reads the metrics and the checkpoint of a run with one model."""

    def read(out):
        (checkpoint,) = (tmp_path / out).glob("checkpoint-*.pt")
        metrics = tmp_path / out / "metrics.json"
        return SimpleNamespace(
            metrics=json.loads(metrics.read_bytes()) if metrics.exists() else None,
            **torch.load(checkpoint, weights_only=True),
        )

    return read


@pytest.fixture
def no_pictures(monkeypatch):
    """Rendering takes most of the time of a tiny run."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **kwargs: None)


@pytest.fixture
def short_copy(monkeypatch, no_pictures):
    sizes = {f"{split}_sizes": [(1,), (2,)] for split in ("training", "validation", "test")}
    monkeypatch.setitem(TASKS, "copy", replace(TASKS["copy"], **sizes))
    monkeypatch.setattr("examples.copy.__main__.VALIDATION_ROWS", 1)
    return "copy --batch-size 2 --test-sequences 1"


@pytest.fixture(scope="session")
def omniglot_folders(tmp_path_factory):
    """100 scribbles by 3 drawers, laid out as Omniglot is."""
    root, random = tmp_path_factory.mktemp("omniglot"), np.random.default_rng(0)
    for character in range(1, 101):
        part = "images_background" if character <= 60 else "images_evaluation"
        # The alphabets' names sort against the numbers, which alone set the order.
        folder = root / part / f"Alphabet_{9 - character // 11}" / f"character{character:02d}"
        folder.mkdir(parents=True)
        corners = random.uniform(20, 85, 10)
        for drawer in range(1, 4):
            image = Image.new("1", (105, 105), 1)
            ImageDraw.Draw(image).line((corners + random.normal(0, 1, 10)).tolist(), 0, width=3)
            image.save(folder / f"{character:04d}_{drawer:02d}.png")
    return root


@pytest.fixture(scope="session")
def omniglot_zips(tmp_path_factory, omniglot_folders):
    root = tmp_path_factory.mktemp("zips")
    for part in omniglot_folders.iterdir():
        shutil.make_archive(root / part.name, "zip", omniglot_folders, part.name)
    return root


def write_drawings(root):
    """The 40 characters of the stored Omniglot run. NumPy never changes RandomState's stream."""
    random = np.random.RandomState(0)
    for character in range(1, 41):
        part = root / ("images_background" if character <= 20 else "images_evaluation")
        part.mkdir(parents=True, exist_ok=True)
        for drawer in (1, 2):
            paper = np.kron(random.rand(7, 7) > 0.2, np.ones((15, 15), bool))
            Image.fromarray(paper).save(part / f"{character:04d}_{drawer:02d}.png")


@pytest.fixture
def unpack(tmp_path, no_pictures):
    """Put an example's stored run in `out`, and return the command that finds it and its data."""

    def unpack(name):
        shutil.unpack_archive(STORED / f"0.1.0-{name.replace('_', '-')}-run.zip", tmp_path / "out")
        if name == "omniglot":
            write_drawings(tmp_path / "drawings")
        return f"{name} --out out --device cpu" + " --data drawings" * (name == "omniglot")

    return unpack
