"""From an image to the vector that the controller takes."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


class Pixels(nn.Flatten):
    image_size = 20
    output_size = image_size**2


class Convolutions(nn.Sequential):
    """Strides take the place of pooling: a quarter of the work, which matters on a CPU."""

    image_size = 20
    output_size = 64

    def __init__(self) -> None:
        super().__init__(
            nn.Unflatten(1, (1, self.image_size)),
            *_layer(1, 32, kernel=4, stride=2),  # to 10×10
            *_layer(32, 64, kernel=3, stride=2),  # to 5×5
            *_layer(64, 96, kernel=3, stride=2),  # to 3×3
            nn.Flatten(),
            nn.Linear(96 * 3 * 3, self.output_size, bias=False),
            nn.BatchNorm1d(self.output_size, affine=False),
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _layer(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def neighbour_loss(features: Tensor, identity: Tensor) -> Tensor:
    """Draw the features `[n,·]` of one class `[n]` together, and push the others away.

    The encoder then learns from the first step, before the memory is of any use.
    """
    unit = normalize(features)
    others = ~torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    same = (identity[:, None] == identity) & others
    log_chance = (10 * unit @ unit.T).where(others, -1e4).log_softmax(-1)
    return -(log_chance * same).sum() / same.sum().clamp(min=1)
