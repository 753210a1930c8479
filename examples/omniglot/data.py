"""Finding, downloading and reading Omniglot (Lake, Salakhutdinov and Tenenbaum 2015)."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from examples.common.errors import ExampleError
from examples.omniglot.files import decode, read_drawings

URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/"
CHECKSUMS = {
    "images_background.zip": "md5:68d2efa1b9178cc56df9314c21c6e718",
    "images_evaluation.zip": "md5:6b91aef0f799c5bb55b94e3f2daec811",
}
CHARACTERS, DRAWERS = 1623, 20
TRAINING_ENDS, VALIDATION_ENDS = 1100, 1200


class Splits(NamedTuple):
    """Ink from 0 to 255, each `[characters, drawers, 35, 35]`."""

    training: Tensor
    validation: Tensor
    test: Tensor


def download() -> Path:
    import pooch

    cache = Path(pooch.os_cache("tritonmem")) / "omniglot"
    for name, checksum in CHECKSUMS.items():
        try:
            pooch.retrieve(URL + name, checksum, fname=name, path=cache, progressbar=True)
        except (OSError, ValueError) as error:
            addresses = "".join(f"  {URL}{name}\n" for name in CHECKSUMS)
            raise ExampleError(
                f"Could not download {name}: {error}\nFetch\n{addresses}"
                f"and put them in {cache}, or in any folder that you pass as --data."
            ) from error
    return cache


def load(folder: Path) -> Tensor:
    """Read every drawing, with the characters in the order of their numbers."""
    characters: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    places: dict[int, Path] = {}
    for archive in CHECKSUMS:
        for path, content in read_drawings(_find(folder, archive)):
            character, drawer = map(int, path.stem.split("_"))
            if drawer in characters[character]:
                raise ExampleError(f"{path} has the same numbers as a file in {places[character]}.")
            characters[character][drawer] = decode(path, content)
            places[character] = path.parent
    drawers = sorted({drawer for drawings in characters.values() for drawer in drawings})
    for character, drawings in characters.items():
        if missing := [drawer for drawer in drawers if drawer not in drawings]:
            name = f"{character:04d}_{missing[0]:02d}.png"
            raise ExampleError(f"{places[character] / name} is missing.")
    ordered = [[characters[number][drawer] for drawer in drawers] for number in sorted(characters)]
    return torch.from_numpy(255 - np.array(ordered))


def split(drawings: Tensor) -> Splits:
    """Split 1,623 characters into 1,100, 100 and 423, and any other number in proportion."""
    ends = [round(end * len(drawings) / CHARACTERS) for end in (TRAINING_ENDS, VALIDATION_ENDS)]
    return Splits(*drawings.tensor_split(ends))


def _find(folder: Path, archive: str) -> Path:
    for parent in (folder, folder / "omniglot-py"):  # the second is torchvision's
        for path in (parent / archive, (parent / archive).with_suffix("")):
            if path.exists():
                return path
    raise ExampleError(
        f"{folder} holds neither {archive} nor its unpacked folder. Fetch it from {URL}{archive}"
    )
