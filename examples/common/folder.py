"""A run's folder: which one it is, and which of the files in it are the run's."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from examples.common import files
from examples.common.errors import ExampleError

RUNS = Path("runs")
SETTINGS = "settings.json"
METRICS = "metrics.json"


class Outputs(NamedTuple):
    pictures: tuple[str, ...]  # besides the learning curves
    default_models: tuple[str, ...] = ()  # where `--model` may be left unset


# Any example can overwrite the run of any other, so each must know what the others write.
OUTPUTS = {
    "copy": Outputs(("sequence",)),
    "omniglot": Outputs(("accuracy",)),
    "regression": Outputs(("band", "likelihood"), ("mann", "ntm", "lstm")),
    "slot_filling": Outputs((), ("feedforward", "rnn", "lstm", "mann")),
}
UNTRAINED_MODEL = "nearest"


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


def checkpoint_name(model: str) -> str:
    return f"checkpoint-{model}.pt"


def read_settings(folder: Path) -> dict[str, Any]:
    path = folder / SETTINGS
    if not path.exists():
        raise ExampleError(f"{folder} holds no run: {path} is missing.")
    settings = files.read_json(path)
    if str(settings.get("example")) not in OUTPUTS or not {"model", "seed"} <= settings.keys():
        raise ExampleError(f"{folder} holds no run: {path} is not an example's.")
    return settings


def require_room(folder: Path, settings: dict[str, Any]) -> None:
    """Refuse a run with these settings if it would write over a file of the user's."""
    for name in sorted(_files_of(settings) - _files_of_run_in(folder)):
        if os.path.lexists(folder / name):
            raise ExampleError(
                f"This run would write over {folder / name}, which is not known as part of a "
                "run there. Move that file, or pass another --out."
            )


def start_run(folder: Path, settings: dict[str, Any]) -> None:
    """Delete the files of the run in `folder`, if there is one, and record the new settings."""
    folder.mkdir(parents=True, exist_ok=True)
    # The settings go last, so that after a kill they still say whose the remaining files are.
    for name in _files_of_run_in(folder) - {SETTINGS}:
        (folder / name).unlink(missing_ok=True)
        (folder / files.partial_name(name)).unlink(missing_ok=True)
    files.write_json(folder / SETTINGS, settings)


def add_model(folder: Path, model: str) -> None:
    """Record a model that --resume trains, so that its checkpoint is known as the run's."""
    settings = read_settings(folder)
    if model not in (models := _models_of(settings)):
        files.write_json(folder / SETTINGS, settings | {"model": [*models, model]})


def _models_of(settings: dict[str, Any]) -> list[str]:
    models = settings["model"] or OUTPUTS[settings["example"]].default_models
    return [*map(str, models)] if isinstance(models, list | tuple) else [str(models)]


def _files_of(settings: dict[str, Any]) -> set[str]:
    trained = [model for model in _models_of(settings) if model != UNTRAINED_MODEL]
    pictures = [*OUTPUTS[settings["example"]].pictures, *(["learning"] if trained else [])]
    return {SETTINGS, METRICS, *map(checkpoint_name, trained), *(f"{x}.png" for x in pictures)}


def _files_of_run_in(folder: Path) -> set[str]:
    try:
        names = _files_of(read_settings(folder))
    except ExampleError:
        return set()
    # In a folder from 0.1.0, only the metrics name a model that --resume added.
    with suppress(ExampleError, FileNotFoundError):
        if isinstance(histories := files.read_json(folder / METRICS).get("history"), dict):
            names.update(map(checkpoint_name, histories))
    return names
