"""Accuracy by how often a class has been shown, and its plot."""

from collections.abc import Callable, Iterable

import torch
from matplotlib.figure import Figure
from torch import Tensor

from examples.common.plots import panels
from examples.omniglot.episodes import Episodes

SHOWINGS = range(1, 11)


def accuracy_by_showing(
    answer: Callable[[Episodes], Tensor], batches: Iterable[Episodes]
) -> dict[str, float]:
    """The % of labels with every letter right. A showing that never came is left out."""
    results = [((answer(batch).cpu() == batch.label).all(-1), batch.showing) for batch in batches]
    right, showing = (torch.cat(parts, 1) for parts in zip(*results, strict=True))
    return {
        str(n): 100 * right[showing == n].double().mean().item() for n in SHOWINGS if n in showing
    }


def accuracy_plot(accuracy: dict[str, float], name: str) -> Figure:
    figure, (axis,) = panels(1, 1, (5, 3.2))
    axis.plot([int(n) for n in accuracy], list(accuracy.values()), marker="o")
    axis.set(title=name, xlabel="times the class has been shown", ylabel="test accuracy, %")
    axis.set(xticks=SHOWINGS, ylim=(0, 101))
    axis.grid(alpha=0.3)
    return figure
