"""Writing a run's files whole or not at all, and noticing a damaged checkpoint."""

import io
import json
import os
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import torch
from matplotlib.figure import Figure

from examples.common.errors import ExampleError

FOLDER_ATTRIBUTE = 0x10  # of a zip's entry


def partial_name(name: str) -> str:
    return f"{name}.partial"


def _write(path: Path, content: bytes) -> None:
    """A kill or a failure at any moment leaves either the old file or the new one."""
    partial = path.with_name(partial_name(path.name))
    try:
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        kept = " The earlier one is kept." if path.is_file() else ""
        raise ExampleError(f"Could not write {path}: {error.strerror}.{kept}") from error


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps(content, indent=2, ensure_ascii=False, default=str)
    # A path that is not UTF-8 holds surrogates, whose escapes are JSON's too.
    _write(path, f"{text}\n".encode(errors="backslashreplace"))


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ExampleError(f"{path} is damaged: {error}") from error
    if not isinstance(content, dict):
        raise ExampleError(f"{path} is damaged: it holds no JSON object.")
    return content


def write_picture(path: Path, picture: Figure) -> None:
    content = io.BytesIO()
    picture.savefig(content, format="png")
    _write(path, content.getvalue())


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    # On a full disk, torch's own writer hides the cause behind a RuntimeError.
    content = io.BytesIO()
    torch.save(checkpoint, content)
    _write(path, content.getvalue())


def read_checkpoint(path: Path) -> dict[str, Any]:
    content = path.read_bytes()
    try:
        # torch.load ignores the checksums that torch.save writes, and takes the data of an
        # entry that is marked as a folder from uninitialised memory.
        with ZipFile(io.BytesIO(content)) as archive:
            for entry in archive.infolist():
                archive.read(entry)
                if entry.external_attr & FOLDER_ATTRIBUTE:
                    raise ValueError(f"{entry.filename} is marked as a folder")
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # damaged bytes raise a dozen kinds in zipfile and pickle
        raise ExampleError(f"{path} is damaged, or holds more than tensors and numbers.") from error
