"""--overwrite removes the files of the run in a folder, and no other."""

import json
import os

import pytest

from examples.common import folder

USERS_FILES = {"checkpoint-best.pt", "checkpoint-500.pt", "notes.txt", "figure.png"}
COPY_FILES = {"settings.json", "metrics.json", "checkpoint-ntm.pt", "sequence.png", "learning.png"}
REGRESSION = "regression --functions 2 --batch-size 2 --test-functions 1"


@pytest.fixture
def out(tmp_path, no_pictures, monkeypatch):
    monkeypatch.setattr("examples.regression.__main__.VALIDATION_FUNCTIONS", 1)
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def overwrite_keeps(example, short_copy, out):
    def check(names):
        for name in names:
            assert not (out / name).exists()
            (out / name).write_text("mine")
        example(short_copy, "--sequences 2 --out out --overwrite")
        assert set(os.listdir(out)) == COPY_FILES | names
        assert all((out / name).read_text() == "mine" for name in names)

    return check


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


@pytest.mark.parametrize("name", folder.OUTPUTS)
def test_a_releases_run(unpack, overwrite_keeps, name):
    unpack(name)
    overwrite_keeps(USERS_FILES)


@pytest.mark.parametrize(
    ("command", "names_of_other_runs"),
    [
        ("copy --model lstm --sequences 2 --batch-size 2", {"accuracy.png", "checkpoint-mann.pt"}),
        ("omniglot --episodes 2 --batch-size 2", {"band.png", "checkpoint-lstm.pt"}),
        ("omniglot --model nearest", {"checkpoint-nearest.pt"}),
        (REGRESSION, {"accuracy.png", "checkpoint-rnn.pt"}),
        (f"{REGRESSION} --model lstm", {"checkpoint-mann.pt"}),
        ("slot_filling --epochs 1 --batch-size 950", {"band.png"}),
    ],
)
def test_a_new_run(example, overwrite_keeps, omniglot_zips, out, command, names_of_other_runs):
    data = ["--test-episodes 1 --data", omniglot_zips] if "omniglot" in command else []
    example(command, *data, "--out out")
    # The table of outputs must be true even of the names that the next run writes again.
    assert set(os.listdir(out)) == folder._files_of(folder.read_settings(out))
    overwrite_keeps(USERS_FILES | names_of_other_runs)


def test_what_a_killed_run_was_writing(unpack, overwrite_keeps, out):
    unpack("omniglot")
    (out / "checkpoint-mann.pt.partial").write_text("half")
    overwrite_keeps({"checkpoint-best.pt.partial"})


@pytest.mark.parametrize("recorded_in", ["settings.json", "metrics.json"])
def test_a_model_that_resume_added(example, overwrite_keeps, out, recorded_in):
    example(REGRESSION, "--model lstm --out out")
    first = (out / "settings.json").read_bytes()
    example("regression --resume --model mann --out out")
    assert folder.read_settings(out)["model"] == ["lstm", "mann"]
    if recorded_in == "settings.json":
        (out / "metrics.json").unlink()
    else:  # as 0.1.0 left it
        (out / "settings.json").write_bytes(first)
    overwrite_keeps(USERS_FILES)


def test_a_file_that_resume_could_not_use_stays_the_users(example, short_copy, out):
    example(REGRESSION, "--model lstm --out out")
    (out / "checkpoint-mann.pt").write_text("mine")
    example("regression --resume --model mann --out out", fails=True)
    example(short_copy, "--sequences 2 --out out --overwrite")
    assert (out / "checkpoint-mann.pt").read_text() == "mine"


def test_a_folder_that_is_no_run(overwrite_keeps):
    overwrite_keeps(USERS_FILES | {"accuracy.png"})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, "mine") for name in sorted(COPY_FILES)),
        ("settings.json", "[]"),
        ("settings.json", json.dumps({"model": "500", "seed": 0})),
        ("settings.json", json.dumps({"example": "copy"})),
    ],
)
def test_a_users_file_in_the_way_stops_the_run(example, short_copy, out, name, content):
    (out / name).write_text(content)
    (out / "checkpoint-500.pt").write_text("mine")
    before = contents(out)
    output = example(short_copy, "--sequences 2 --out out --overwrite", fails=True)
    assert f"would write over {os.path.join('out', name)}" in output
    assert contents(out) == before


def test_a_users_file_beside_a_run_stops_it_too(example, short_copy, unpack, out):
    unpack("copy")
    (out / "checkpoint-lstm.pt").write_text("mine")
    before = contents(out)
    flags = "--model lstm --sequences 2 --out out --overwrite"
    assert "checkpoint-lstm.pt" in example(short_copy, flags, fails=True)
    assert contents(out) == before
