"""From stored drawings to what a model sees: centred, scaled and, in training, distorted."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

SPREADS_SHOWN = 2.2  # the picture reaches this many standard deviations of the ink from its centre
OWN_SPREAD = 0.85
DISTORTION = 0.08
SHIFT = 0.04

# The eight ways to turn and mirror a square. Each makes a new class of a training character.
_TURNS = torch.stack([torch.tensor([[0.0, -1], [1, 0]]).matrix_power(n) for n in range(4)])
SYMMETRIES = torch.cat([_TURNS, _TURNS.flip(-1)])


class Drawings:
    """One split's drawings, rendered on demand at `size`×`size` pixels."""

    def __init__(self, ink: Tensor, size: int, *, centred: bool = True) -> None:
        self.characters, self.drawers = ink.shape[:2]
        self.ink, self.size = ink.flatten(0, 1), size
        whole_canvas = torch.zeros(len(self.ink), 2), torch.ones(len(self.ink), 2)
        self.centre, self.reach = _frame_ink(self.ink) if centred else whole_canvas
        x, y = torch.meshgrid(_pixel_centres(size), _pixel_centres(size), indexing="xy")
        self.points = torch.stack([x, y, torch.ones_like(x)]).flatten(1)

    def render(self, character: Tensor, drawer: Tensor, symmetry: Tensor | None = None) -> Tensor:
        """Return `[..., size, size]`, standardised. With `symmetry`, turn and distort each."""
        index = (character * self.drawers + drawer).flatten()
        transform = torch.eye(2, 3).repeat(len(index), 1, 1)
        if symmetry is not None:
            transform += torch.randn_like(transform) * torch.tensor([DISTORTION, DISTORTION, SHIFT])
            transform = SYMMETRIES[symmetry.flatten()] @ transform
        transform *= self.reach[index, :, None]
        transform[..., 2] += self.centre[index]
        grid = (transform @ self.points).unflatten(-1, (self.size, self.size)).permute(0, 2, 3, 1)
        ink = self.ink.index_select(0, index)[:, None].float()
        images = grid_sample(ink, grid, align_corners=False)
        images = torch.layer_norm(images, (self.size, self.size))
        return images.view(*character.shape, self.size, self.size)


def _frame_ink(ink: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and half-size of a frame around each drawing's ink: `[drawings,2]`, x then y."""
    mass = torch.stack([ink.sum(axis, dtype=torch.float32) for axis in (1, 2)], 1) + 1e-6
    mass /= mass.sum(-1, keepdim=True)
    position = _pixel_centres(ink.shape[-1])
    centre = mass @ position
    variance = (mass @ position**2 - centre**2).clamp(min=1e-4)
    # Each axis is scaled mostly by its own spread, but not wholly, so that a line stays a line.
    blended = torch.lerp(variance.mean(-1, keepdim=True), variance, OWN_SPREAD)
    return centre, SPREADS_SHOWN * blended.sqrt()


def _pixel_centres(size: int) -> Tensor:
    return (2 * torch.arange(size) + 1) / size - 1
