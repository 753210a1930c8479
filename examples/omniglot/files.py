"""The drawings in a folder or a zip, however they were saved."""

import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from PIL import Image

from examples.common.errors import ExampleError

DRAWING = re.compile(r"\d+_\d+\.(png|bmp|gif|jpe?g|tiff?|webp)", re.IGNORECASE)  # character_drawer
STORED_SIZE = 35


def read_drawings(source: Path) -> list[tuple[Path, bytes]]:
    if source.is_dir():
        files = [(path, path.read_bytes()) for path in _drawings_among(_walk(source, set()))]
    else:
        try:
            with ZipFile(source) as archive:
                # Windows PowerShell puts backslashes in a zip's names.
                names = {source / name.replace("\\", "/"): name for name in archive.namelist()}
                files = [(path, archive.read(names[path])) for path in _drawings_among(names)]
        except (BadZipFile, zlib.error, EOFError) as error:
            raise ExampleError(f"{source} is damaged: {error}") from error
    if not files:
        raise ExampleError(f"{source} holds no drawings named like 0709_01.png.")
    return files


def decode(path: Path, content: bytes) -> np.ndarray:
    """Return dark ink on light paper, from 0 to 255."""
    try:
        image = _grey(Image.open(io.BytesIO(content)))
    except (OSError, SyntaxError) as error:
        raise ExampleError(f"{path} is damaged: it cannot be read as an image.") from error
    pixels = np.asarray(image.resize((STORED_SIZE, STORED_SIZE), Image.Resampling.BILINEAR))
    if pixels.min() == pixels.max():
        raise ExampleError(f"{path} is blank, or has white ink on a transparent background.")
    # Most of a drawing is paper, so a dark one is a negative.
    return 255 - pixels if pixels.mean() < 128 else pixels


def _grey(image: Image.Image) -> Image.Image:
    if image.mode == "I;16":  # which `convert` would clip, not scale
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L")


def _drawings_among(paths: Iterable[Path]) -> list[Path]:
    """A picture in another format counts only if no PNG has its numbers."""
    pictures = [path for path in paths if DRAWING.fullmatch(path.name)]
    in_png = {path.stem for path in pictures if path.suffix.lower() == ".png"}
    return [path for path in pictures if path.suffix.lower() == ".png" or path.stem not in in_png]


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Unlike `rglob`, follow links, once each, and raise at a folder that cannot be read."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            if path.resolve() not in seen:
                yield from _walk(path, seen)
        elif path.exists():
            yield path
        elif not path.name.startswith("."):  # an editor's lock is a link to nowhere
            raise ExampleError(f"{path} is a link to {os.readlink(path)}, which is missing.")
