"""How the weights are updated."""

from typing import Any

import torch
from torch import nn

DECAYING_SHARE = 1 / 3


class Optimizer:
    """AdamW on gradients clipped to norm 1. The rate falls to zero over the last third."""

    def __init__(self, model: nn.Module, learning_rate: float, weight_decay: float) -> None:
        self.parameters = list(model.parameters())
        self.learning_rate = learning_rate
        self.adam = torch.optim.AdamW(
            self.parameters, betas=(0.9, 0.99), weight_decay=weight_decay, fused=True
        )

    def step(self, step: int, steps: int) -> None:
        share = min(1.0, (1 - step / steps) / DECAYING_SHARE)
        self.adam.param_groups[0]["lr"] = share * self.learning_rate
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        self.adam.step()
        self.adam.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return self.adam.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adam.load_state_dict(state)
