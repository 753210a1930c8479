"""The predictive band, and the likelihood as the points come in."""

from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from torch import Tensor

from examples.common.devices import to_device
from examples.common.plots import panels
from examples.regression.gaussian_process import Prediction, draw

Predictor = Callable[[Tensor, Tensor], Prediction]
QUERIES = 100
POINTS_SEEN = {1: 8, 2: 30, 3: 60}  # by dimensions: few enough to leave a band to see


def band_picture(predictors: dict[str, Predictor], dimensions: int, device: torch.device) -> Figure:
    """One function along its first axis, the other inputs being 0."""
    seen = POINTS_SEEN[dimensions]
    x, y = (part.repeat_interleave(QUERIES, 1) for part in draw(seen + 1, 1, dimensions))
    line = torch.linspace(-1, 1, QUERIES)
    x[-1] = line[:, None] * torch.eye(dimensions)[0]  # each row ends by asking about one point
    # A point is drawn the fainter, the farther it lies from the line.
    closeness = torch.exp(-8 * x[:-1, 0, 1:].square().sum(-1))
    figure, axes = panels(1, len(predictors), (2.6 * len(predictors), 2.8), sharey=True)
    inputs = [to_device(part, device) for part in (x, y)]
    for axis, (name, predict) in zip(axes, predictors.items(), strict=True):
        mean, deviation = (part[-1].cpu() for part in predict(*inputs))
        axis.fill_between(line, mean - 2 * deviation, mean + 2 * deviation, alpha=0.3)
        axis.plot(line, mean)
        axis.scatter(x[:-1, 0, 0], y[:-1, 0], s=12, color="black", alpha=closeness.numpy())
        axis.set(title=name, xlabel="x₁")
    axes[0].set_ylabel(f"mean ± 2σ after {seen} points")
    return figure


def likelihood_plot(by_step: dict[str, Tensor]) -> Figure:
    figure, (axis,) = panels(1, 1, (5, 3.2))
    for name, values in by_step.items():
        axis.plot(range(1, len(values) + 1), values, label=name)
    axis.set(xlabel="step", ylabel="negative log-likelihood, nats")
    axis.grid(alpha=0.3)
    axis.legend()
    return figure
