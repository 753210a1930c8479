"""A run's folder: which one it is, and reading and writing the files in it safely."""

import json
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

import torch

from examples.common.errors import ExampleError

RUNS = Path("runs")
SETTINGS = "settings.json"
METRICS = "metrics.json"


def new_folder(example: str) -> Path:
    """Create the next of runs/EXAMPLE-1, runs/EXAMPLE-2, ..."""
    numbers = count(max(_numbered_folders(example), default=0) + 1)
    while True:
        folder = RUNS / f"{example}-{next(numbers)}"
        try:
            folder.mkdir(parents=True)
        except FileExistsError:  # another run took it just now
            continue
        return folder


def latest_folder(example: str) -> Path:
    folders = _numbered_folders(example)
    if not folders:
        raise ExampleError(f"There is no {example} run in {RUNS}/. Name its folder with --out.")
    return folders[max(folders)]


def _numbered_folders(example: str) -> dict[int, Path]:
    suffixes = {path.name.removeprefix(f"{example}-"): path for path in RUNS.glob(f"{example}-*")}
    return {int(suffix): path for suffix, path in suffixes.items() if suffix.isdecimal()}


def require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise ExampleError(
            f"{folder} is not empty. Pass --resume to continue the run in it, --overwrite to "
            "replace that run, or another --out."
        )


def remove_run(folder: Path) -> None:
    """Delete what a later run could mistake for its own, and none of the user's files."""
    if (folder / SETTINGS).exists():
        for path in [*folder.glob(checkpoint_name("*")), folder / METRICS]:
            path.unlink(missing_ok=True)


def checkpoint_name(model: str) -> str:
    return f"checkpoint-{model}.pt"


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` so that a kill at any moment leaves either the old file or the new one."""
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=2, ensure_ascii=False, default=str).encode() + b"\n")


def read_settings(folder: Path) -> dict[str, Any]:
    path = folder / SETTINGS
    if not path.exists():
        raise ExampleError(f"{folder} holds no run: {path} is missing.")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ExampleError(f"{path} is damaged: {error}") from error


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        torch.save(checkpoint, file)


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise ExampleError(f"{path} is damaged, or holds more than tensors and numbers.") from error
