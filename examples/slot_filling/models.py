"""The taggers."""

from enum import StrEnum

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from examples.common.devices import to_device
from examples.slot_filling.spans import best_tags
from examples.slot_filling.vocabulary import UNKNOWN, Vocabulary
from tritonmem import LRUAMemory, MemoryAugmentedRNN

SIZE = 128
DROPOUT = 0.3
WORD_DROPOUT = 0.05


class ModelName(StrEnum):
    FEEDFORWARD = "feedforward"
    RNN = "rnn"
    LSTM = "lstm"
    MANN = "mann"


def reverse_within_length(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each row of `[T,B,·]`, and leave its padding at the end."""
    step = torch.arange(len(x), device=x.device)[:, None]
    source = torch.where(step < lengths, lengths - 1 - step, step)
    return x.gather(0, source[..., None].expand_as(x))


class Tagger(nn.Module):
    """One network for each direction; a last layer takes the outputs of both."""

    def __init__(self, name: str, vocabulary: Vocabulary, directions: int, backend: str) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.embedding = nn.Embedding(len(vocabulary.words), SIZE)
        nn.init.normal_(self.embedding.weight, std=0.3)
        has_memory = name == ModelName.MANN
        self.networks = nn.ModuleList(
            MemoryAugmentedRNN(
                SIZE,
                SIZE,
                memory=LRUAMemory(32, 32, heads=1) if has_memory else None,
                controller="lstm" if has_memory else name,
                backend=backend,
            )
            for _ in range(directions)
        )
        self.output = nn.Linear(SIZE, len(vocabulary.tags))

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        """`[T,B]` and `[B]` → logits `[T,B,tags]`, which mean nothing at padding."""
        if self.training:
            dropped = torch.rand(words.shape, device=words.device) < WORD_DROPOUT
            words = words.masked_fill(dropped, UNKNOWN)
        embedded = dropout(self.embedding(words), DROPOUT, self.training)
        # The networks check their lengths, which would wait for a GPU. They can do without, as
        # padding comes last in both directions and so reaches no word.
        stops = lengths if lengths.is_cpu else None
        features = self.networks[0](embedded, lengths=stops)[0]
        if len(self.networks) == 2:
            backward = self.networks[1](reverse_within_length(embedded, lengths), lengths=stops)
            features = features + reverse_within_length(backward[0], lengths)
        return self.output(dropout(features.relu(), DROPOUT, self.training))

    @torch.no_grad()
    def tag(self, sentences: list[list[str]]) -> list[list[str]]:
        tags = []
        for start in range(0, len(sentences), 256):
            words, lengths = self.vocabulary.number_words(sentences[start : start + 256])
            logits = self(*(to_device(x, self.output.weight.device) for x in (words, lengths)))
            tags += best_tags(logits.cpu(), lengths, self.vocabulary.tags)
        return tags

    # The vocabulary is saved with the weights, which mean nothing under another one.
    def get_extra_state(self) -> list[list[str]]:
        return [self.vocabulary.words, self.vocabulary.tags]

    def set_extra_state(self, state: list[list[str]]) -> None:
        if state != self.get_extra_state():
            raise ValueError("it was trained on other words or tags than --data holds.")
