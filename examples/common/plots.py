"""Plotting that the examples share. Figures are made without pyplot, so no display is needed."""

from typing import Any

from matplotlib.figure import Figure

from examples.common.training import History


def panels(
    rows: int, columns: int, size: tuple[float, float], **sharing: Any
) -> tuple[Figure, Any]:
    """Return a figure and its axes, row after row."""
    figure = Figure(figsize=size, dpi=90, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing).flatten()


def learning_curves(histories: dict[str, History], validation: str, scale: str = "log") -> Figure:
    figure, axes = panels(1, 2, (9, 3.2))
    for axis, key, label in zip(
        axes, ("loss", "validation"), ("training loss", f"validation: {validation}"), strict=True
    ):
        for name, history in histories.items():
            entries = [entry for entry in history if entry[key] is not None]
            sequences = [entry["sequences"] / 1000 for entry in entries]
            axis.plot(sequences, [entry[key] for entry in entries], marker=".", label=name)
        axis.set(xlabel="thousands of training sequences", ylabel=label, yscale=scale)
        axis.grid(alpha=0.3)
    axes[0].legend()
    return figure
