"""The one-shot learners: the MANN, its baselines, and nearest neighbour."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from examples.omniglot.encoders import Convolutions, Pixels
from examples.omniglot.episodes import STRINGS, Episodes, Labels
from tritonmem import Backend, LRUAMemory, MemoryAugmentedRNN, NTMMemory, RNNState

ModelName = Literal["mann", "paper-mann", "ntm", "lstm", "feedforward", "nearest"]
HIDDEN_SIZE = 200


def _memory(name: ModelName, labels: Labels) -> LRUAMemory | NTMMemory | None:
    # Strings take more room in a slot, and come in longer episodes.
    slots, width = (256, 48) if labels == STRINGS else (128, 40)
    memories: dict[ModelName, LRUAMemory | NTMMemory] = {
        "mann": LRUAMemory(slots, width, heads=4),
        "paper-mann": LRUAMemory(128, 40, heads=4, key_strength=False, separate_values=False),
        "ntm": NTMMemory(slots, width, read_heads=4, write_heads=4),
    }
    return memories.get(name)


class Learner(nn.Module):
    def __init__(
        self, name: ModelName, encoder: Pixels | Convolutions, labels: Labels, backend: Backend
    ) -> None:
        super().__init__()
        self.encoder, self.labels = encoder, labels
        self.rnn = MemoryAugmentedRNN(
            labels.size + encoder.output_size,
            HIDDEN_SIZE,
            output_size=labels.size,
            memory=_memory(name, labels),
            controller="feedforward" if name == "feedforward" else "lstm",
            backend=backend,
        )
        # Large weights, or the label's few inputs are drowned by the image's hundreds.
        nn.init.normal_(self.rnn.controller.weight_ih_l0[:, : labels.size], std=labels.length**-0.5)

    def forward(
        self, images: Tensor, previous_label: Tensor, state: RNNState | None
    ) -> tuple[Tensor, Tensor, Any]:
        """Return logits `[T,B,letters,alphabet]`, the images' features `[T·B,·]` and the state."""
        features = self.encoder(images.flatten(0, 1))
        input = torch.cat([previous_label, features.unflatten(0, images.shape[:2])], -1)
        logits, state = self.rnn(input, state)
        return logits.unflatten(-1, (self.labels.length, self.labels.alphabet)), features, state


def nearest_neighbour(episodes: Episodes) -> Tensor:
    """Answer with the label of the most alike earlier image. The first answer is all zeros."""
    images = episodes.images.flatten(2).transpose(0, 1)
    not_yet_seen = torch.ones(images.shape[1], images.shape[1], dtype=torch.bool).triu()
    nearest = torch.cdist(images, images).masked_fill(not_yet_seen, torch.inf).argmin(-1)
    answer = episodes.label.take_along_dim(nearest.T[..., None], 0)
    answer[0] = 0
    return answer
