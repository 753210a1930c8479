"""A run's files: damaged ones, edited ones, and writes that fail."""

import errno
import json
import os
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from examples.common import files
from examples.common.errors import ExampleError


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def flip_a_bit_of_a_weight(path):
    content = bytearray(path.read_bytes())
    content[content.index(torch.load(path)["best"]["rnn.output.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(content)


def mark_a_tensor_as_a_folder(path):
    content = bytearray(path.read_bytes())
    # In the zip's directory, an entry's attributes begin 8 bytes before its name.
    content[content.rindex(b"archive/data/0") - 8] ^= 0x10
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(b""),
        lambda path: torch.save({"model": MakesFolder()}, path),
        lambda path: torch.save({"model": {}}, path),
        lambda path: torch.save([], path),
        flip_a_bit_of_a_weight,
        mark_a_tensor_as_a_folder,
        Path.unlink,
    ],
    ids=["cut short", "empty", "code", "another model", "a list", "weight", "folder", "missing"],
)
def test_an_unusable_checkpoint_is_named(example, short_copy, tmp_path, damage):
    example(short_copy, "--sequences 2 --out out")
    damage(tmp_path / "out/checkpoint-ntm.pt")
    assert "checkpoint-ntm.pt" in example("copy --evaluate --out out", fails=True)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": float("nan")}, "learning_rate: expected a positive number"),
        ({"seed": None}, "seed: "),
        ({"seed": 1.5}, "seed: "),
        ({"test_length": [1]}, "test_length: "),
        ({"task": "Copy"}, "task: "),
        ({"remarks": ""}, "unknown setting 'remarks'"),
        ({"example": None}, "not an example's"),
    ],
)
def test_a_wrong_setting_is_named(example, short_copy, tmp_path, change, message):
    example(short_copy, "--sequences 2 --out out")
    path = tmp_path / "out/settings.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    output = example("copy --resume --out out", fails=True)
    assert "settings.json" in output
    assert message in output


def test_settings_saved_by_an_editor_give_the_same_run(example, saved, short_copy, tmp_path):
    example(short_copy, "--sequences 2 --test-length 3 --out out")
    before, path = saved("out"), tmp_path / "out/settings.json"
    text = path.read_text().replace('"batch_size": 2', '"batch_size": "2"')
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    example("copy --evaluate --out out")
    assert saved("out").metrics == before.metrics


@pytest.mark.parametrize("name", ["checkpoint-ntm.pt", "metrics.json", "learning.png"])
def test_a_full_disk_is_named_and_leaves_the_earlier_file(
    example, saved, short_copy, tmp_path, monkeypatch, name
):
    out = tmp_path / "out"

    def fsync(descriptor):
        if (out / name).exists() and (out / f"{name}.partial").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        flags = "--sequences 4"
        if name != "checkpoint-ntm.pt":  # written once a run
            example(short_copy, flags, "--out out")
            flags = "--evaluate"
        output = example(short_copy, flags, "--out out", fails=True)
    assert f"Could not write {Path('out', name)}: No space left on device" in output
    assert not list(out.glob("*.partial"))
    assert saved("out").step == (0 if name == "checkpoint-ntm.pt" else 2)
    example("copy --resume --out out")
    assert saved("out").step == 2


def test_a_checkpoint_that_the_system_cuts_off_leaves_the_earlier_one(tmp_path):
    resource = pytest.importorskip("resource")
    path, limits = tmp_path / "checkpoint.pt", resource.getrlimit(resource.RLIMIT_FSIZE)
    files.write_checkpoint(path, {"step": 1})
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(ExampleError, match=os.strerror(errno.EFBIG)):
            files.write_checkpoint(path, {"step": 2, "model": torch.ones(100_000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == ["checkpoint.pt"]
    assert files.read_checkpoint(path) == {"step": 1}


def test_ctrl_c_in_a_write_leaves_no_partial_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        files.write_checkpoint(tmp_path / "checkpoint.pt", {})
    assert not os.listdir(tmp_path)
