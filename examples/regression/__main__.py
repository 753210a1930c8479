"""`python -m examples.regression`: predict a function from the points seen so far."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import torch
from torch import Tensor
from typer import Option

from examples.common.command import BATCH_SIZE, LEARNING_RATE, Seed, command
from examples.common.devices import to_device
from examples.common.plots import learning_curves
from examples.common.run import Run
from examples.common.training import TEST, Recipe, held_out, train
from examples.regression.gaussian_process import draw, exact_posterior
from examples.regression.models import ModelName, Regressor
from examples.regression.plots import Predictor, band_picture, likelihood_plot

STEPS = 100
REPORTED_STEPS = (1, 10, 20, 50, 100)
VALIDATION_FUNCTIONS = 200
FUNCTIONS_AT_ONCE = 100


@dataclass
class Settings:
    dimensions: Annotated[int, Option(min=1, max=3, help="Of a function's input.")] = 2
    model: Annotated[
        list[ModelName] | None, Option(help="Which to train. Repeatable.", show_default="all")
    ] = field(default=None, compare=False)
    functions: Annotated[int, Option(min=1, help="How many to train each model on.")] = 48_000
    batch_size: Annotated[int, BATCH_SIZE] = 16
    learning_rate: Annotated[float, LEARNING_RATE] = 3e-3
    seed: Seed = 0
    test_functions: Annotated[int, Option(min=1, help="How many to test on.")] = field(
        default=4000, compare=False
    )


def main(settings: Settings, run: Run) -> None:
    """Train models on functions from a Gaussian process, and set them by the exact posterior."""

    def loss_by_step(predict: Predictor, rows: int) -> Tensor:
        x, y = (to_device(part, run.device) for part in draw(STEPS, rows, settings.dimensions))
        return predict(x, y).negative_log_likelihood(y)

    def measure(predict: Predictor, count: int) -> Tensor:
        parts = torch.arange(count).split(FUNCTIONS_AT_ONCE)
        return torch.cat([loss_by_step(predict, len(part)) for part in parts], 1).mean(1).cpu()

    def losses(network: Callable[..., Any], rows: int, progress: float) -> Iterator[Tensor]:
        while True:
            yield loss_by_step(network, rows).mean()

    def validate(model: Regressor) -> float:
        return measure(model, VALIDATION_FUNCTIONS).mean().item()

    recipe = Recipe(settings.functions, settings.batch_size, settings.learning_rate)
    predictors: dict[str, Predictor] = {}
    histories = {}
    for name in map(str, settings.model or ModelName):
        torch.manual_seed(settings.seed)
        predictors[name] = model = Regressor(name, settings.dimensions, run.options.backend)
        histories[name] = train(run, name, model, recipe, losses, partial(validate, model))
    predictors["exact posterior"] = exact_posterior

    by_step, figures = {}, {}
    run.say("test NLL at step" + "".join(f"{step:8}" for step in REPORTED_STEPS))
    for name, predict in predictors.items():
        with held_out(TEST):
            by_step[name] = measure(predict, settings.test_functions)
        figures[name] = {step: by_step[name][step - 1].item() for step in REPORTED_STEPS}
        run.say(f"{name:16}" + "".join(f"{value:8.3f}" for value in figures[name].values()))
    with held_out(TEST):
        band = band_picture(predictors, settings.dimensions, run.device)
    run.report(
        {"negative_log_likelihood": figures, "history": histories},
        band=band,
        likelihood=likelihood_plot(by_step),
        learning=learning_curves(histories, "nats per step", "linear"),
    )


app = command("regression", Settings, main)

if __name__ == "__main__":
    app()
