"""`python -m examples.copy`: train a Neural Turing Machine on an algorithmic task."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import torch
from torch import Tensor
from typer import Option

from examples.common.command import BATCH_SIZE, LEARNING_RATE, Seed, command
from examples.common.devices import to_device
from examples.common.errors import ExampleError
from examples.common.plots import learning_curves
from examples.common.run import Run
from examples.common.training import TEST, held_out, train
from examples.copy.models import SLOTS, Network
from examples.copy.plots import sequence_picture
from examples.copy.scoring import cross_entropy, score
from examples.copy.tasks import TASKS, Size, Task, TaskName
from tritonmem import ControllerName

VALIDATION_ROWS = 64


@dataclass
class Settings:
    task: Annotated[TaskName, Option(help="What to learn.")] = "copy"
    model: Annotated[
        Literal["ntm", "lstm"], Option(help="lstm is the baseline: 3×128, with no memory.")
    ] = "ntm"
    controller: Annotated[
        ControllerName | None, Option(help="The NTM's controller.", show_default="the task's")
    ] = None
    sequences: Annotated[
        int | None, Option(min=1, help="How many to train on.", show_default="the task's")
    ] = None
    batch_size: Annotated[int | None, BATCH_SIZE] = None
    learning_rate: Annotated[float | None, LEARNING_RATE] = None
    seed: Seed = 0
    test_sequences: Annotated[int, Option(min=1, help="How many to test on at each size.")] = field(
        default=500, compare=False
    )
    test_length: Annotated[
        list[int] | None,
        Option(min=2, help="Also test at this length; past 128 the memory grows. Repeatable."),
    ] = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.model == "lstm" and self.controller not in (None, "lstm"):
            raise ExampleError("--controller is for --model ntm; the baseline is always an LSTM.")
        task = self.chosen_task()
        self.controller = self.controller or task.controller
        self.sequences = self.sequences or task.recipe.sequences
        self.batch_size = self.batch_size or task.recipe.batch_size
        self.learning_rate = self.learning_rate or task.recipe.learning_rate

    def chosen_task(self) -> Task:
        return TASKS[self.task].for_baseline() if self.model == "lstm" else TASKS[self.task]


def build_model(settings: Settings, run: Run, slots: int = SLOTS) -> Network:
    assert settings.controller is not None
    memory_slots = slots if settings.model == "ntm" else None
    return Network(settings.chosen_task(), settings.controller, memory_slots, run.options.backend)


def slots_for(length: int) -> int:
    """128 as in training where that is enough, else a power of two with room to spare."""
    return SLOTS if length <= SLOTS else 2 ** math.ceil(math.log2(2 * length))


def main(settings: Settings, run: Run) -> None:
    """Train a Neural Turing Machine on an algorithmic task, then test it on longer sequences."""
    task = settings.chosen_task()
    chosen = {name: run.settings[name] for name in ("sequences", "batch_size", "learning_rate")}
    model = build_model(settings, run)

    def losses(network: Callable[..., Any], rows: int, progress: float) -> Iterator[Tensor]:
        sizes = task.sizes_at(progress)
        while True:
            input, target = task.draw(rows, *sizes[int(torch.randint(len(sizes), ()))])
            if task.input_noise:
                input = input + task.input_noise * torch.randn_like(input)
            yield cross_entropy(network(to_device(input, run.device)), target)

    def validate() -> float:
        return score(model, run.device, task, task.validation_sizes, VALIDATION_ROWS)["cost_bits"]

    def test(predict: Callable[[Tensor], Tensor], sizes: list[Size]) -> dict[str, float]:
        with held_out(TEST):
            rows = math.ceil(settings.test_sequences / len(sizes))
            return score(predict, run.device, task, sizes, rows)

    history = train(run, settings.model, model, replace(task.recipe, **chosen), losses, validate)

    models = dict.fromkeys(task.test_sizes, model)
    for length in settings.test_length or []:
        # The same weights run a larger memory, unless its initial contents are among them.
        slots = SLOTS if task.lookup_table else slots_for(length)
        larger = build_model(settings, run, slots).to(run.device).eval()
        larger.load_state_dict(model.state_dict())
        models.setdefault((length,), larger)

    metrics: dict[str, Any] = {"wrong_bits": {}, "cost_bits": {}, "slots": {}}
    run.say(f"{task.size_name:>16}  wrong bits  cost in bits  (means per test sequence)")
    for size, network in models.items():
        key, result = "x".join(map(str, size)), test(network, [size])
        run.say(f"{key:>16}  {result['wrong_bits']:10.3f}  {result['cost_bits']:12.3f}")
        for name, value in result.items():
            metrics[name][key] = value
        metrics["slots"][key] = network.rnn.memory and network.rnn.memory.slots
    metrics["training_range"] = test(model, task.training_sizes)
    if task.optimum:
        metrics["optimum"] = test(task.optimum, task.training_sizes)
        run.say(f"The Bayesian optimum costs {metrics['optimum']['cost_bits']:.3f} bits.")
    with held_out(TEST):
        picture = sequence_picture(model, task.draw(1, *task.test_sizes[:2][-1]))
    curves = learning_curves({settings.model: history}, "bits per sequence")
    run.report(metrics | {"history": history}, sequence=picture, learning=curves)


app = command("copy", Settings, main)

if __name__ == "__main__":
    app()
