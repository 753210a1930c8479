"""Tagged sentences, and reading them from SNIPS (Coucke et al. 2018; split by Goo et al. 2018)."""

import re
import unicodedata
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from examples.common.errors import ExampleError

TAG = re.compile(r"O|[BI]-.+")
# Terminal colours, the NULs of fixed-width exports, and the byte-order marks of joined files.
NOT_TEXT = re.compile(r"\x1b\[[\d;]*[mK]|[\0\ufeff]")


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]


class Corpus(NamedTuple):
    training: list[Sentence]
    validation: list[Sentence]
    test: list[Sentence]


def read_corpus(folder: Path) -> Corpus:
    return Corpus(*(_read_split(folder / split) for split in ("train", "valid", "test")))


def _read_split(folder: Path) -> list[Sentence]:
    words_path, tags_path = folder / "seq.in", folder / "seq.out"
    sentences: list[Sentence] = []
    for word_line, tag_line in zip_longest(_lines(words_path), _lines(tags_path)):
        if word_line is None or tag_line is None:
            short, long = (tags_path, words_path) if word_line else (words_path, tags_path)
            raise ExampleError(f"{short} ends after {len(sentences)} sentences; {long} has more.")
        (words_at, words), (tags_at, tags) = word_line, tag_line
        if len(words) != len(tags):
            raise ExampleError(
                f"{words_path} line {words_at} has {len(words)} words, but "
                f"{tags_path} line {tags_at} has {len(tags)} tags."
            )
        if wrong := [tag for tag in tags if not TAG.fullmatch(tag)]:
            raise ExampleError(
                f"{tags_path} line {tags_at}: expected O, B-SLOT or I-SLOT, got {wrong[0]!r}."
            )
        sentences.append(Sentence(words, tags))
    if not sentences:
        raise ExampleError(f"{words_path} holds no sentences.")
    return sentences


def _lines(path: Path) -> list[tuple[int, list[str]]]:
    """The number and the tokens of each line that is not blank."""
    try:
        text = path.read_text(encoding="utf-8")
    except FileNotFoundError as error:
        raise ExampleError(
            f"{path} is missing. --data takes the folder data/snips of "
            "https://github.com/MiuLab/SlotGated-SLU, with train, valid and test in it."
        ) from error
    except UnicodeDecodeError as error:
        raise ExampleError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    lines = enumerate(unicodedata.normalize("NFC", NOT_TEXT.sub("", text)).split("\n"), start=1)
    return [(number, line.split()) for number, line in lines if line.strip()]
