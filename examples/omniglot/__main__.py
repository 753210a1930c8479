"""`python -m examples.omniglot`: learn to classify characters from one or a few examples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Annotated, Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from typer import Option

from examples.common.command import BATCH_SIZE, LEARNING_RATE, Seed, command, data_option
from examples.common.devices import to_device
from examples.common.errors import ExampleError
from examples.common.plots import learning_curves
from examples.common.run import Run
from examples.common.training import TEST, Recipe, held_out, train
from examples.omniglot import data
from examples.omniglot.encoders import Convolutions, Pixels, neighbour_loss
from examples.omniglot.episodes import STRINGS, Episodes, Labels, draw_episodes
from examples.omniglot.images import Drawings
from examples.omniglot.models import Learner, ModelName, nearest_neighbour
from examples.omniglot.scoring import accuracy_by_showing, accuracy_plot
from tritonmem import RNNState

VALIDATION_EPISODES = 200
EPISODES_AT_ONCE = 20
FEWEST_CLASSES = 5


@dataclass
class Settings:
    data: Annotated[
        Path | None,
        data_option(
            "The two zips, their unpacked folders, or torchvision's folder.",
            otherwise="download once",
        ),
    ] = field(default=None, compare=False)
    model: Annotated[
        ModelName, Option(help="paper-mann writes its keys and has no key strength.")
    ] = "mann"
    encoder: Annotated[Literal["pixels", "conv"], Option(help="What the controller sees.")] = (
        "pixels"
    )
    labels: Annotated[
        Literal["one-hot", "strings"], Option(help="Strings are 5 letters from 5.")
    ] = "one-hot"
    classes: Annotated[int, Option(min=2, help="Classes in an episode.")] = 5
    centre: Annotated[bool, Option(help="Centre and scale each drawing by its ink.")] = True
    wipe: Annotated[bool, Option(help="Wipe the memory between episodes.")] = True
    episodes: Annotated[int, Option(min=1, help="How many to train on.")] = 100_000
    batch_size: Annotated[int, BATCH_SIZE] = 32
    learning_rate: Annotated[float, LEARNING_RATE] = 3e-3
    seed: Seed = 0
    test_episodes: Annotated[int, Option(min=1, help="How many to test on.")] = field(
        default=2000, compare=False
    )

    def __post_init__(self) -> None:
        if self.model == "nearest" and (self.encoder == "conv" or not self.wipe):
            raise ExampleError("--model nearest takes neither --encoder conv nor --no-wipe.")

    def label_code(self) -> Labels:
        return STRINGS if self.labels == "strings" else Labels(length=1, alphabet=self.classes)

    def training_classes(self, progress: float) -> int:
        """Strings fit any number of classes, so they start few and are all in by 85% of the run."""
        if self.labels == "one-hot":
            return self.classes
        added = round((self.classes - FEWEST_CLASSES) * (progress - 0.5) / 0.35)
        return min(self.classes, FEWEST_CLASSES + max(0, added))


class Player:
    """Takes a model through one batch of episodes after another, with or without the wipe."""

    def __init__(self, model: Callable[..., Any], device: torch.device, wipe: bool) -> None:
        self.model, self.device, self.wipe = model, device, wipe
        self.state: RNNState | None = None

    def play(self, episodes: Episodes) -> tuple[Tensor, Tensor]:
        images, previous_label = (to_device(x, self.device) for x in episodes[:2])
        # `select` copies, so a CUDA graph cannot overwrite the state, and fits a last, short batch.
        state = self.state and self.state.select(torch.arange(images.shape[1], device=self.device))
        logits, features, state = self.model(images, previous_label, state)
        self.state = None if self.wipe else state.detach()
        return logits, features

    def answer(self, episodes: Episodes) -> Tensor:
        return self.play(episodes)[0].argmax(-1)


def load_splits(settings: Settings, image_size: int, run: Run) -> list[Drawings]:
    ink = data.load(Path(settings.data or data.download()))
    if ink.shape[:2] != (data.CHARACTERS, data.DRAWERS):
        run.say(
            f"Warning: found {ink.shape[0]} characters by {ink.shape[1]} drawers, where Omniglot "
            f"has {data.CHARACTERS} by {data.DRAWERS}. Figures will not compare with the paper's."
        )
    splits = data.split(ink)
    for name, part in splits._asdict().items():
        if len(part) < settings.classes:
            raise ExampleError(
                f"--classes {settings.classes} is more than the {len(part)} {name} characters."
            )
    return [Drawings(part, image_size, centred=settings.centre) for part in splits]


def main(settings: Settings, run: Run) -> None:
    """Train a one-shot learner on Omniglot, then test it on characters that it has never seen."""
    encoder = Convolutions() if settings.encoder == "conv" else Pixels()
    training, validation, test = load_splits(settings, encoder.image_size, run)
    labels = settings.label_code()

    def measure(answer: Callable[[Episodes], Tensor], split: Drawings, count: int) -> dict:
        parts = torch.arange(count).split(EPISODES_AT_ONCE)
        batches = (draw_episodes(split, labels, settings.classes, len(part)) for part in parts)
        return accuracy_by_showing(answer, batches)

    def losses(network: Callable[..., Any], rows: int, progress: float) -> Iterator[Tensor]:
        player, classes = (
            Player(network, run.device, settings.wipe),
            settings.training_classes(progress),
        )
        while True:
            episodes = draw_episodes(training, labels, classes, rows, augment=True)
            logits, features = player.play(episodes)
            label = to_device(episodes.label, run.device)
            loss = cross_entropy(logits.flatten(0, 2), label.flatten())
            if settings.encoder == "conv":
                identity = to_device(episodes.identity, run.device)
                loss = loss + neighbour_loss(features, identity.flatten())
            yield loss

    def validate() -> float:
        count = min(VALIDATION_EPISODES, settings.episodes)
        accuracy = measure(Player(model, run.device, settings.wipe).answer, validation, count)
        return 100 - mean(accuracy.values())

    answer: Callable[[Episodes], Tensor] = nearest_neighbour
    history, pictures = [], {}
    if settings.model != "nearest":
        model = Learner(settings.model, encoder, labels, run.options.backend)
        recipe = Recipe(settings.episodes, settings.batch_size, settings.learning_rate)
        history = train(run, settings.model, model, recipe, losses, validate)
        pictures["learning"] = learning_curves({settings.model: history}, "% wrong", "linear")
        answer = Player(model, run.device, settings.wipe).answer

    with held_out(TEST):
        accuracy = measure(answer, test, settings.test_episodes)
    run.say("showing  " + "".join(f"{n:>6}" for n in accuracy))
    run.say("test, %  " + "".join(f"{value:6.1f}" for value in accuracy.values()))
    pictures["accuracy"] = accuracy_plot(accuracy, settings.model)
    run.report({"accuracy": accuracy, "history": history}, **pictures)


app = command("omniglot", Settings, main)

if __name__ == "__main__":
    app()
