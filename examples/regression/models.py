"""Models that predict f(x) from the points that they have seen of f."""

from enum import StrEnum

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from examples.regression.gaussian_process import Prediction
from tritonmem import Backend, LRUAMemory, MemoryAugmentedRNN, NTMMemory

HIDDEN_SIZE = 128


class ModelName(StrEnum):
    MANN = "mann"
    NTM = "ntm"
    LSTM = "lstm"


class Regressor(nn.Module):
    def __init__(self, name: str, dimensions: int, backend: Backend) -> None:
        super().__init__()
        memories: dict[str, LRUAMemory | NTMMemory] = {
            ModelName.MANN: LRUAMemory(128, 16, heads=1),
            ModelName.NTM: NTMMemory(128, 16),
        }
        self.rnn = MemoryAugmentedRNN(
            dimensions + 1, HIDDEN_SIZE, output_size=2, memory=memories.get(name), backend=backend
        )
        # The default weights suit hundreds of inputs, and would leave these few nearly unheard.
        nn.init.normal_(self.rnn.controller.weight_ih_l0[:, : dimensions + 1], std=0.5)

    def forward(self, x: Tensor, y: Tensor) -> Prediction:
        """Step t sees `x[t]` and `y[t−1]`."""
        input = torch.cat([x, pad(y[:-1], (0, 0, 1, 0))[..., None]], -1)
        mean, spread = self.rnn(input)[0].unbind(-1)
        return Prediction(mean, softplus(spread) + 1e-3)
