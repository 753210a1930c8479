"""How the weights are updated."""

from typing import Any

import torch
from torch import nn

from examples.common.soap import Soap

DECAYING_SHARE = 1 / 2
LONGEST_SOAP_AXIS = 1024


class Optimizer:
    """SOAP for matrices and Adam for the rest, on gradients clipped to norm 1.

    The learning rate is constant, and then falls to zero over the second half of the run.
    """

    def __init__(self, model: nn.Module, learning_rate: float) -> None:
        self.parameters = list(model.parameters())
        self.learning_rate = learning_rate
        matrices = [x for x in self.parameters if _suits_soap(x)]
        others = [x for x in self.parameters if not _suits_soap(x)]
        self.parts = (
            Soap(matrices),
            torch.optim.Adam(others, betas=(0.9, 0.99), fused=True),
        )

    def step(self, step: int, steps: int) -> None:
        share = min(1.0, (1 - step / steps) / DECAYING_SHARE)
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        for part in self.parts:
            part.param_groups[0]["lr"] = share * self.learning_rate
            part.step()
            part.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self.parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def _suits_soap(parameter: torch.Tensor) -> bool:
    """Not a bias, and not a vocabulary's embeddings."""
    return parameter.dim() > 1 and max(parameter.flatten(1).shape) <= LONGEST_SOAP_AXIS
