import hashlib
import math
import shutil

import pytest
import torch
from torch.nn.functional import one_hot

from examples.common.errors import ExampleError
from examples.omniglot import data
from examples.omniglot.__main__ import Player, Settings
from examples.omniglot.encoders import Convolutions, Pixels
from examples.omniglot.episodes import STRINGS, Labels, draw_episodes
from examples.omniglot.files import decode
from examples.omniglot.images import Drawings
from examples.omniglot.models import Learner, nearest_neighbour
from examples.omniglot.scoring import accuracy_by_showing

ONE_HOT = Labels(length=1, alphabet=5)
FEW = "--episodes 2 --batch-size 2 --test-episodes 4 --out out"


@pytest.fixture(scope="module")
def ink(omniglot_zips):
    return data.load(omniglot_zips)


@pytest.fixture
def drawings(ink):
    torch.manual_seed(0)
    return Drawings(ink, 20)


def test_omniglot_writes_its_figures_and_pictures(example, saved, omniglot_zips, tmp_path):
    assert "Warning: found 100 characters" in example("omniglot --data", omniglot_zips, FEW)
    assert list(saved("out").metrics["accuracy"]) == [str(n) for n in range(1, 11)]
    assert {path.name for path in tmp_path.glob("out/*.png")} == {"accuracy.png", "learning.png"}


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--model {model}" for model in ("paper-mann", "ntm", "lstm", "feedforward")),
        "--labels strings --classes 6",
        "--encoder conv --no-centre",
        "--no-wipe --classes 2 --episodes 44 --test-episodes 23",
    ],
)
def test_every_variant_trains(example, saved, omniglot_zips, no_pictures, flags):
    example("omniglot --data", omniglot_zips, FEW, flags)
    assert 0 < saved("out").history[-1]["loss"] < math.inf


def test_nearest_neighbour_tells_scribbles_apart(example, omniglot_zips, no_pictures):
    assert "100.0 100.0" in example("omniglot --model nearest --data", omniglot_zips, FEW)


def test_too_many_classes_are_refused(example, omniglot_zips):
    assert "6 validation" in example("omniglot --classes 7 --data", omniglot_zips, fails=True)


def test_no_character_is_in_two_splits():
    training, validation, test = (part.tolist() for part in data.split(torch.arange(1623)))
    assert (len(training), len(validation), len(test)) == (1100, 100, 423)
    assert training + validation + test == list(range(1623))


@pytest.mark.parametrize(("labels", "classes"), [(ONE_HOT, 5), (STRINGS, 15)])
@pytest.mark.parametrize("augment", [False, True])
def test_episodes(drawings, labels, classes, augment):
    episodes = draw_episodes(drawings, labels, classes, 4, augment=augment)
    assert episodes.images.shape == (10 * classes, 4, 20, 20)
    assert not episodes.previous_label[0].any()
    expected = one_hot(episodes.label[:-1], 5).flatten(2).float()
    assert torch.equal(episodes.previous_label[1:], expected)
    for row in range(4):
        identities = episodes.identity[:, row].tolist()
        words = [tuple(word) for word in episodes.label[:, row].tolist()]
        pairs = set(zip(identities, words, strict=True))
        assert len(pairs) == len(set(identities)) == len(set(words)) == classes
        counts = [identities[: t + 1].count(identity) for t, identity in enumerate(identities)]
        assert episodes.showing[:, row].tolist() == counts


def test_no_drawing_repeats_while_its_class_has_unused_ones(drawings):
    episodes = draw_episodes(drawings, ONE_HOT, 5, 1)
    for identity in episodes.identity.unique():
        shown = episodes.images[episodes.identity == identity]
        assert len(shown[:3].unique(dim=0)) == len(shown.unique(dim=0)) == 3


def test_a_character_gives_no_hint_of_its_label(ink):
    torch.manual_seed(0)
    episodes = draw_episodes(Drawings(ink[:5], 4), ONE_HOT, 5, 1000)
    pairs = torch.bincount(5 * episodes.identity[0] + episodes.label[0, :, 0], minlength=25)
    assert 20 < pairs.min() <= pairs.max() < 65  # 40 expected


def test_nearest_neighbour_cannot_see_the_label_it_is_asked_for(drawings):
    accuracy = accuracy_by_showing(nearest_neighbour, [draw_episodes(drawings, STRINGS, 5, 20)])
    assert accuracy["1"] < 2
    assert accuracy["2"] > 95


@pytest.mark.parametrize("encoder", [Pixels, Convolutions])
@pytest.mark.parametrize("wipe", [True, False])
def test_only_without_the_wipe_does_an_episode_affect_the_next(drawings, encoder, wipe):
    model = Learner("mann", encoder(), ONE_HOT, "auto").eval()
    player = Player(model, torch.device("cpu"), wipe)
    episodes = draw_episodes(drawings, ONE_HOT, 5, 2)
    assert torch.equal(player.play(episodes)[0], player.play(episodes)[0]) == wipe


def test_only_strings_have_a_curriculum():
    strings, one_hot = Settings(labels="strings", classes=15), Settings(classes=15)
    assert [strings.training_classes(progress) for progress in (0, 0.95)] == [5, 15]
    assert one_hot.training_classes(0) == 15


def test_every_layout_gives_the_same_drawings(ink, omniglot_folders, omniglot_zips, tmp_path):
    shutil.copytree(omniglot_zips, tmp_path / "omniglot-py")
    assert torch.equal(data.load(tmp_path), ink)
    # Unpacked twice over by Windows, with a file that macOS leaves behind.
    shutil.copytree(omniglot_folders / "images_background", tmp_path / "images_background/again")
    (tmp_path / "images_background/again/._0001_01.png").write_bytes(b"finder")
    assert torch.equal(data.load(tmp_path), ink)
    (first,) = omniglot_folders.rglob("0001_01.png")
    assert (255 - decode(first, first.read_bytes()) == ink[0, 0].numpy()).all()


@pytest.mark.parametrize(
    ("name", "keep", "message"),
    [
        ("images_evaluation.zip", None, "neither images_evaluation.zip"),
        ("images_background.zip", 2000, "images_background.zip is damaged"),
        ("0070_02.png", None, "character70.0070_02.png is missing"),
        ("0070_02.png", 60, "character70.0070_02.png is damaged"),
    ],
)
def test_a_missing_or_damaged_file_is_named(
    omniglot_folders, omniglot_zips, tmp_path, name, keep, message
):
    source = omniglot_zips if name.endswith(".zip") else omniglot_folders
    (path,) = shutil.copytree(source, tmp_path / "data").rglob(name)
    if keep:
        path.write_bytes(path.read_bytes()[:keep])
    else:
        path.unlink()
    with pytest.raises(ExampleError, match=message):
        data.load(tmp_path / "data")


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Put a function in the network's place, and the cache in a scratch folder."""
    monkeypatch.setattr("pooch.os_cache", lambda project: tmp_path / "cache")
    return lambda fetch: monkeypatch.setattr("pooch.core.choose_downloader", lambda *a, **k: fetch)


def offline(url, path, pooch):
    raise ConnectionError("no route")


def test_offline_it_says_what_to_fetch_and_where_to_put_it(example, serve, tmp_path):
    serve(offline)
    message = example("omniglot", fails=True)
    assert all(data.URL + name in message for name in data.CHECKSUMS)
    assert str(tmp_path / "cache/omniglot") in message


def test_a_download_is_checked_and_made_once(ink, serve, omniglot_zips, monkeypatch):
    serve(lambda url, path, pooch: shutil.copy(omniglot_zips / url.removeprefix(data.URL), path))
    with pytest.raises(ExampleError, match="does not match"):
        data.download()
    for path in omniglot_zips.iterdir():
        checksum = hashlib.md5(path.read_bytes()).hexdigest()
        monkeypatch.setitem(data.CHECKSUMS, path.name, f"md5:{checksum}")
    data.download()
    serve(offline)
    assert torch.equal(data.load(data.download()), ink)
