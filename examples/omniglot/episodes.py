"""Episodes: a few classes with labels that hold for this episode only."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from examples.omniglot.images import SYMMETRIES, Drawings

STEPS_PER_CLASS = 10


@dataclass(frozen=True)
class Labels:
    """A label is `length` letters from an alphabet. A one-hot label is a single letter."""

    length: int
    alphabet: int

    @property
    def count(self) -> int:
        return self.alphabet**self.length

    @property
    def size(self) -> int:
        return self.alphabet * self.length

    def spell(self, numbers: Tensor) -> Tensor:
        return numbers[..., None] // self.alphabet ** torch.arange(self.length) % self.alphabet


STRINGS = Labels(length=5, alphabet=5)


class Episodes(NamedTuple):
    images: Tensor  # [T,B,size,size]
    previous_label: Tensor  # [T,B,labels.size]: the one-hot letters of step t − 1, zeros at first
    label: Tensor  # [T,B,labels.length]
    showing: Tensor  # [T,B]: 1 the first time that the episode shows this class
    identity: Tensor  # [T,B]: the class, numbered over the whole split


def draw_episodes(
    drawings: Drawings, labels: Labels, classes: int, rows: int, *, augment: bool = False
) -> Episodes:
    row = torch.arange(rows)
    shown = torch.randint(classes, (STEPS_PER_CLASS * classes, rows))
    showing = one_hot(shown, classes).cumsum(0).take_along_dim(shown[..., None], -1)[..., 0]
    character = _distinct(drawings.characters, rows, classes)[row, shown]
    label = labels.spell(_distinct(labels.count, rows, classes))[row, shown]
    drawer_order = torch.rand(rows, classes, drawings.drawers).argsort(-1)
    drawer = drawer_order[row, shown, (showing - 1) % drawings.drawers]
    symmetry = torch.randint(len(SYMMETRIES), (rows, classes))[row, shown] if augment else None
    return Episodes(
        images=drawings.render(character, drawer, symmetry),
        previous_label=pad(
            one_hot(label[:-1], labels.alphabet).flatten(2), (0, 0, 0, 0, 1, 0)
        ).float(),
        label=label,
        showing=showing,
        identity=character if symmetry is None else character * len(SYMMETRIES) + symmetry,
    )


def _distinct(choices: int, rows: int, count: int) -> Tensor:
    return torch.rand(rows, choices).topk(count).indices
