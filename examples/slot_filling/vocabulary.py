"""Words and tags as numbers, and sentences as padded batches."""

import re
from collections import Counter

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from examples.slot_filling.corpus import Sentence

UNKNOWN = 0
NO_TAG = -100  # at padding; cross_entropy ignores it


def normalise(word: str) -> str:
    """Small numbers stay apart, as a rating's 1 and 6 must; longer ones keep just their shape."""
    return re.sub(r"\d{2,}", lambda digits: "0" * len(digits[0]), word.casefold())


class Vocabulary:
    """A word seen only once counts as unknown, so that training meets unknown words too."""

    def __init__(self, sentences: list[Sentence]) -> None:
        counts = Counter(normalise(word) for sentence in sentences for word in sentence.words)
        self.words = ["", *sorted(word for word, count in counts.items() if count > 1)]
        self.tags = sorted({tag for sentence in sentences for tag in sentence.tags})
        self._word_numbers = {word: number for number, word in enumerate(self.words)}
        self._tag_numbers = {tag: number for number, tag in enumerate(self.tags)}

    def number_words(self, sentences: list[list[str]]) -> tuple[Tensor, Tensor]:
        """Return the padded words `[T,B]` and their lengths `[B]`."""
        rows = [
            torch.tensor([self._word_numbers.get(normalise(word), UNKNOWN) for word in words])
            for words in sentences
        ]
        return pad_sequence(rows), torch.tensor([len(row) for row in rows])

    def number_tags(self, sentences: list[list[str]]) -> Tensor:
        rows = [torch.tensor([self._tag_numbers[tag] for tag in tags]) for tags in sentences]
        return pad_sequence(rows, padding_value=NO_TAG)
