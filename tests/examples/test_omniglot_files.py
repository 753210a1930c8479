"""Drawings as people save and arrange them give the same ink as the originals."""

import io
import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from examples.common.errors import ExampleError
from examples.omniglot import data
from examples.omniglot.files import decode


def as_png(image, **options):
    content = io.BytesIO()
    image.save(content, "png", **options)
    return content.getvalue()


def on_glass(grey, ink=0):
    return Image.merge("LA", [Image.new("L", grey.size, ink), ImageOps.invert(grey)])


def with_clear_black_paper(grey):
    image = Image.frombytes("P", grey.size, grey.tobytes())
    image.putpalette([0, 0, 0] * 256)
    return as_png(image, transparency=bytes(range(255, -1, -1)))


@pytest.fixture
def grey(omniglot_folders):
    """With soft edges, so that partly transparent pixels count."""
    (path,) = omniglot_folders.rglob("0001_01.png")
    return Image.open(path).convert("L").resize((90, 90), Image.Resampling.BILINEAR)


@pytest.fixture
def copied(omniglot_folders, tmp_path):
    return shutil.copytree(omniglot_folders, tmp_path / "data")


@pytest.fixture(scope="module")
def ink(omniglot_folders):
    return data.load(omniglot_folders)


@pytest.mark.parametrize(
    "save",
    [
        lambda grey: as_png(on_glass(grey)),
        lambda grey: as_png(on_glass(grey).convert("RGBA")),
        with_clear_black_paper,
        lambda grey: as_png(grey.convert("RGBA")),
        lambda grey: as_png(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)),
        lambda grey: as_png(ImageOps.invert(grey)),
    ],
    ids=["grey and alpha", "RGBA", "palette", "opaque RGBA", "16 bits", "negative"],
)
def test_every_kind_of_png(grey, save):
    expected, actual = (decode(Path("x"), content) for content in (as_png(grey), save(grey)))
    assert np.median(expected) == 255
    np.testing.assert_allclose(actual.astype(int), expected, atol=1)


def test_a_drawing_with_no_visible_ink_is_named(grey):
    with pytest.raises(ExampleError, match=r"0001_01\.png is blank"):
        decode(Path("0001_01.png"), as_png(on_glass(grey, ink=255)))


@pytest.mark.parametrize("suffix", [".PNG", ".bmp", ".TIFF"])
@pytest.mark.parametrize("separator", [None, "/", "\\"], ids=["folder", "zip", "PowerShell's zip"])
def test_a_character_with_another_suffix(ink, copied, suffix, separator):
    for path in list(copied.rglob("0007_*.png")):
        Image.open(io.BytesIO(path.read_bytes())).save(path.with_name(f"new{suffix}"))
        path.unlink()
        path.with_name(f"new{suffix}").rename(path.with_suffix(suffix))
    if separator:
        with ZipFile(copied / "images_background.zip", "w") as archive:
            for path in (copied / "images_background").rglob("*.*"):
                archive.writestr(separator.join(path.relative_to(copied).parts), path.read_bytes())
    assert torch.equal(data.load(copied), ink)


def test_a_converted_copy_beside_a_png_is_left_out(ink, copied):
    (path,) = copied.rglob("0007_01.png")
    Image.open(path).save(path.with_suffix(".jpg"))
    assert torch.equal(data.load(copied), ink)


@pytest.mark.parametrize("name", ["images_background", "Alphabet_8", "character07", "0007_01.png"])
def test_links_are_followed_and_a_broken_one_is_named(ink, copied, tmp_path, name):
    (path,) = copied.rglob(name)
    target = path.rename(tmp_path / "elsewhere")
    path.symlink_to(target, target.is_dir())
    assert torch.equal(data.load(copied), ink)
    target.rename(tmp_path / "gone")
    with pytest.raises(ExampleError, match=name):
        data.load(copied)


def test_a_folder_that_links_reach_again_is_read_once(ink, copied):
    part = copied / "images_background"
    (part / "Alphabet_8/up").symlink_to(part, True)
    (part / "A_favourite").symlink_to(part / "Alphabet_8", True)
    assert torch.equal(data.load(copied), ink)
