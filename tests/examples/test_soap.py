import torch

from examples.common.soap import Soap


def test_steps_are_as_long_along_weak_directions_as_along_strong_ones():
    """Adam would scale each weight alone, and leave a rotated imbalance as it is."""
    torch.manual_seed(0)
    directions = torch.linalg.qr(torch.randn(8, 8)).Q
    weight = torch.zeros(64, 8)
    optimizer = Soap([weight])
    for step in range(300):
        optimizer.param_groups[0]["lr"] = float(step >= 200)  # once the basis has settled
        weight.grad = (torch.randn(64, 8) * torch.logspace(0, -2, 8)) @ directions
        optimizer.step()
    moved = (weight @ directions.T).norm(dim=0)
    assert moved.max() < 2 * moved.min()
