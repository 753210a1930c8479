"""The taggers."""

from enum import StrEnum
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from examples.common.devices import to_device
from examples.slot_filling.spans import best_tags
from examples.slot_filling.vocabulary import UNKNOWN, Vocabulary
from tritonmem import Backend, Bidirectional, ControllerName, LRUAMemory, MemoryAugmentedRNN

SIZE = 128
DROPOUT = 0.3
WORD_DROPOUT = 0.05


class ModelName(StrEnum):
    FEEDFORWARD = "feedforward"
    RNN = "rnn"
    LSTM = "lstm"
    MANN = "mann"


class Tagger(nn.Module):
    """One network for each direction; a last layer takes the sum of their outputs."""

    def __init__(
        self, name: str, vocabulary: Vocabulary, directions: int, backend: Backend
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.embedding = nn.Embedding(len(vocabulary.words), SIZE)
        nn.init.normal_(self.embedding.weight, std=0.3)
        has_memory = name == ModelName.MANN
        networks = [
            MemoryAugmentedRNN(
                SIZE,
                SIZE,
                memory=LRUAMemory(32, 32, heads=1) if has_memory else None,
                controller="lstm" if has_memory else cast(ControllerName, name),
                backend=backend,
            )
            for _ in range(directions)
        ]
        self.network: nn.Module = Bidirectional(*networks) if directions == 2 else networks[0]
        self.output = nn.Linear(SIZE, len(vocabulary.tags))
        self.register_load_state_dict_pre_hook(_rename_numbered_networks)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        """`[T,B]` and `[B]` → logits `[T,B,tags]`, which mean nothing at padding."""
        if self.training:
            dropped = torch.rand(words.shape, device=words.device) < WORD_DROPOUT
            words = words.masked_fill(dropped, UNKNOWN)
        embedded = dropout(self.embedding(words), DROPOUT, self.training)
        halves, _ = self.network(embedded, **_padding_arguments(lengths, len(words)))
        features = halves.unflatten(-1, (-1, SIZE)).sum(-2)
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


def _padding_arguments(lengths: Tensor, steps: int) -> dict[str, Tensor]:
    if lengths.is_cpu:
        return {"lengths": lengths}
    # A check of the lengths would wait for a GPU. There the padding is an episode of its own.
    return {"reset": torch.arange(steps, device=lengths.device)[:, None] == lengths}


def _rename_numbered_networks(tagger: Tagger, saved: dict[str, Any], prefix: str, *_: Any) -> None:
    """A checkpoint from 0.1.0 has the directions as `networks.0` and `networks.1`."""
    is_bidirectional = isinstance(tagger.network, Bidirectional)
    names = ["network.forward_model", "network.backward_model"] if is_bidirectional else ["network"]
    for number, name in enumerate(names):
        old = f"{prefix}networks.{number}."
        for key in [key for key in saved if key.startswith(old)]:
            saved[f"{prefix}{name}.{key.removeprefix(old)}"] = saved.pop(key)
