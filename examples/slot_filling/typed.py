"""Cutting a typed sentence into words, the way that a corpus is cut."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from examples.slot_filling.vocabulary import normalise

USUAL_JOINERS = "-:/"  # as in Port-au-Prince, 9:30 and 2/6
INVISIBLE_IN_WORDS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}\N{SOFT HYPHEN}"


class Splitter:
    """Whatever the corpus has as a word stays one. Other punctuation is only a space.

    A symbol that the corpus has inside its words joins new words too.
    """

    def __init__(self, corpus_words: Iterable[str]) -> None:
        self.known = {normalise(word) for word in corpus_words}
        text = " ".join(self.known)
        inside = re.findall(rf"(?<=[\w{_marks(text)}])[^\w\s](?=\w)", text)
        self.joiners = re.escape("".join({*inside, *(set(USUAL_JOINERS) - self.known)}))
        self.has_curly_apostrophes = "’" in text

    def split(self, text: str) -> list[str]:
        text = unicodedata.normalize("NFC", text)
        if not self.has_curly_apostrophes:
            text = text.replace("’", "'")
        marks = _marks(text)
        part = re.compile(rf"\w(?:[\w{marks}]|[{self.joiners}{marks}]\w)*|\S[{marks}]*")
        return [word for piece in text.split() for word in self._words(part.findall(piece))]

    def _words(self, parts: list[str]) -> Iterator[str]:
        """Join words and symbols into the longest known words, and drop unknown symbols."""
        while parts:
            counts = range(len(parts), 0, -1)
            known = next((n for n in counts if normalise("".join(parts[:n])) in self.known), 0)
            count = known or 1
            if known or re.match(r"\w", parts[0]):
                yield "".join(parts[:count])
            parts = parts[count:]


def _marks(text: str) -> str:
    r"""The vowel signs and accents in `text`, which belong to a word though `\w` omits them."""
    marks = (character for character in set(text) if unicodedata.category(character)[0] == "M")
    return INVISIBLE_IN_WORDS + "".join(marks)
