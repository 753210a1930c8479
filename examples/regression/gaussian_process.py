"""Noisy samples of random functions, and the exact posterior that no model can beat.

Inputs are uniform on [−1,1] in each dimension. The kernel is squared-exponential, of variance 1.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

LENGTH_SCALE = 0.5
NOISE = 0.1


class Prediction(NamedTuple):
    """A normal distribution for each `y[t]`, given `x[:t+1]` and `y[:t]`. Both are `[T,B]`."""

    mean: Tensor
    deviation: Tensor

    def negative_log_likelihood(self, y: Tensor) -> Tensor:
        error = (y - self.mean) / self.deviation
        return 0.5 * error**2 + self.deviation.log() + 0.5 * math.log(2 * math.pi)


def draw(steps: int, rows: int, dimensions: int) -> tuple[Tensor, Tensor]:
    """Return `x [T,B,dimensions]` and `y [T,B]`, with a new function in each row."""
    x = 2 * torch.rand(steps, rows, dimensions) - 1
    return x, (_cholesky(x) @ torch.randn(rows, steps, 1))[..., 0].T


def exact_posterior(x: Tensor, y: Tensor) -> Prediction:
    # y = L z with L lower triangular, so L[t,t]·z[t] is the part of y[t] that the past leaves open.
    factor = _cholesky(x)
    z = torch.linalg.solve_triangular(factor, y.T[..., None], upper=False)[..., 0].T
    deviation = factor.diagonal(dim1=1, dim2=2).T
    return Prediction(y - deviation * z, deviation)


def _cholesky(x: Tensor) -> Tensor:
    points = x.transpose(0, 1) / LENGTH_SCALE
    covariance = torch.exp(-0.5 * torch.cdist(points, points) ** 2)
    return torch.linalg.cholesky(covariance + NOISE**2 * torch.eye(len(x), device=x.device))
