"""The training loop of every example.

Training goes in rounds. A round reseeds torch, takes its steps, validates and saves a checkpoint.
So a run that stops anywhere and resumes ends with the same weights as one that never stopped.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from examples.common import files, folder
from examples.common.errors import ExampleError
from examples.common.optimizer import Optimizer
from examples.common.run import Run

ROUNDS = 20
MOST_STEPS_IN_A_ROUND = 500
TRAINING, VALIDATION, TEST = range(3)

# (model, batch size, share of training done) -> one loss per step. It starts afresh each round.
Losses = Callable[[Callable[..., Any], int, float], Iterator[Tensor]]
# One entry per round: sequences, loss, validation, seconds, cpu_seconds; and, from `train`, tested.
History = list[dict[str, Any]]


@dataclass(frozen=True)
class Recipe:
    sequences: int
    batch_size: int
    learning_rate: float

    @property
    def steps(self) -> int:
        return math.ceil(self.sequences / self.batch_size)


def _seed(*keys: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))


@contextmanager
def held_out(split: int) -> Iterator[None]:
    """Draw the VALIDATION or TEST data: the same for every model and seed, without gradients."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        _seed(split)
        yield


def train(
    run: Run,
    name: str,
    model: nn.Module,
    recipe: Recipe,
    losses: Losses,
    validate: Callable[[], float],
) -> History:
    """Train `model`, and leave it in eval mode with the weights that `validate` scored lowest."""
    if recipe.batch_size % run.processes:
        raise ExampleError(
            f"--batch-size {recipe.batch_size} does not divide among {run.processes} processes."
        )
    trainer = _Trainer(run, name, model.to(run.device), recipe, validate)
    if not (run.options.reopens and trainer.restore()):
        trainer.end_round(loss=None, seconds=0.0, cpu_seconds=0.0)
    if run.options.resume and run.is_main:
        folder.add_model(run.folder, name)
    if not run.options.evaluate:
        trainer.finish(losses)
    elif trainer.step < recipe.steps:
        run.say(f"{name} has taken {trainer.step:,} of {recipe.steps:,} steps; --resume finishes.")
    model.load_state_dict(trainer.best)
    model.eval()
    best, last = _best_round(trainer.history), trainer.history[-1]
    if best is not last:
        run.say(
            f"{name}: testing the weights from after {best['sequences']:,} of "
            f"{last['sequences']:,} training sequences, which validated best "
            f"({best['validation']:.4g}, against {last['validation']:.4g} at the end)."
        )
    return [entry | {"tested": entry is best} for entry in trainer.history]


def _best_round(history: History) -> dict[str, Any]:
    """The latest of the rounds with the lowest validation score."""
    best = history[0]
    for entry in history:
        if entry["validation"] <= best["validation"]:
            best = entry
    return best


class _Trainer:
    def __init__(
        self, run: Run, name: str, model: nn.Module, recipe: Recipe, validate: Callable[[], float]
    ) -> None:
        self.run, self.name, self.model = run, name, model
        self.recipe, self.validate = recipe, validate
        self.optimizer = Optimizer(model, recipe.learning_rate)
        self.step = 0
        self.best: dict[str, Any] = {}
        self.history: History = []

    def restore(self) -> bool:
        path = self.run.folder / folder.checkpoint_name(self.name)
        if not path.exists():
            if self.run.options.evaluate:
                raise ExampleError(f"There is no model to evaluate: {path} is missing.")
            return False
        saved = files.read_checkpoint(path)
        try:
            self.model.load_state_dict(saved["model"])
            self.optimizer.load_state_dict(saved["optimizer"])
            self.step, self.best, self.history = saved["step"], saved["best"], saved["history"]
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            raise ExampleError(f"{path} does not fit this run's model: {error}") from error
        return True

    def finish(self, losses: Losses) -> None:
        run, recipe = self.run, self.recipe
        forward: Callable[..., Any] = self.model
        if run.processes > 1:
            forward = DistributedDataParallel(self.model)
        if run.options.cuda_graphs:
            forward = torch.compile(forward, mode="reduce-overhead")
        round_steps = min(math.ceil(recipe.steps / ROUNDS), MOST_STEPS_IN_A_ROUND)
        bar = tqdm(
            desc=self.name,
            initial=self.step,
            total=recipe.steps,
            unit="step",
            disable=not run.is_main,
        )
        try:
            while self.step < recipe.steps:
                _seed(TRAINING, run.settings["seed"], self.step, run.rank)
                self.model.train()
                rows, progress = recipe.batch_size // run.processes, self.step / recipe.steps
                steps = min(round_steps, recipe.steps - self.step)
                self.take_round(islice(losses(forward, rows, progress), steps), bar)
        except KeyboardInterrupt:
            bar.close()
            if run.is_main:
                print(f"Interrupted. Continue with --resume --out {run.folder}")
            raise
        finally:
            bar.close()

    def take_round(self, losses: Iterator[Tensor], bar: Any) -> None:
        started, cpu_started = time.perf_counter(), time.process_time()
        # Losses stay on the device until the round ends, so that no step waits for a GPU.
        values = []
        for loss in losses:
            loss.backward()
            self.optimizer.step(self.step, self.recipe.steps)
            values.append(loss.detach().clone())
            self.step += 1
            bar.update()
        mean = torch.stack(values).mean() / self.run.processes
        if self.run.processes > 1:
            distributed.all_reduce(mean)
        if not all(tensor.isfinite().all() for tensor in (mean, *self.model.parameters())):
            good = self.step - len(values)
            raise ExampleError(
                f"The loss or the weights became non-finite in steps {good + 1} to {self.step}. "
                f"The checkpoint of step {good} is kept. Try a lower --learning-rate."
            )
        self.end_round(
            mean.item(),
            self.history[-1]["seconds"] + time.perf_counter() - started,
            self.history[-1]["cpu_seconds"] + time.process_time() - cpu_started,
        )
        bar.set_postfix(loss=mean.item(), validation=self.history[-1]["validation"])

    def end_round(self, loss: float | None, seconds: float, cpu_seconds: float) -> None:
        self.model.eval()
        with held_out(VALIDATION):
            score = self.validate()
        self.history.append(
            {
                "sequences": self.step * self.recipe.batch_size,
                "loss": loss,
                "validation": score,
                "seconds": seconds,
                "cpu_seconds": cpu_seconds,
            }
        )
        if _best_round(self.history) is self.history[-1]:
            self.best = deepcopy(self.model.state_dict())
        if self.run.is_main:
            checkpoint = {
                "step": self.step,
                "model": self.model.state_dict(),
                "optimizer": self.optimizer.state_dict(),
                "best": self.best,
                "history": self.history,
            }
            files.write_checkpoint(self.run.folder / folder.checkpoint_name(self.name), checkpoint)
