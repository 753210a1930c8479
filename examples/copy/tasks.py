"""Each task's sizes, and the model and recipe that learn it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from torch import Tensor

from examples.common.training import Recipe
from examples.copy import sequences
from tritonmem import ControllerName

TaskName = Literal["copy", "reverse", "repeat-copy", "recall", "ngrams", "sort"]
Size = tuple[int, ...]  # the arguments of `draw` after the number of rows


@dataclass(frozen=True)
class Task:
    draw: Callable[..., sequences.Batch]
    size_name: str
    training_sizes: list[Size]
    validation_sizes: list[Size]
    test_sizes: list[Size]
    recipe: Recipe
    controller: ControllerName = "lstm"
    curriculum: Sequence[Size] = ()  # easiest first
    input_noise: float = 0.0  # its standard deviation, in training only
    heads: int = 1
    lookup_table: bool = False  # whether the memory starts with learned addresses in it
    optimum: Callable[[Tensor], Tensor] | None = None  # input -> the best possible logits

    def for_baseline(self) -> "Task":
        """No noise, and no validation on longer sequences, where an LSTM is best left untrained."""
        in_range = [size for size in self.validation_sizes if size in self.training_sizes]
        return replace(self, controller="lstm", validation_sizes=in_range, input_noise=0.0)

    def sizes_at(self, progress: float) -> Sequence[Size]:
        """What to train on: more and more of the curriculum, and from halfway the task itself."""
        if not self.curriculum or progress >= 0.5:
            return self.training_sizes
        return self.curriculum[: math.ceil(len(self.curriculum) * (0.1 + 1.8 * progress))]


def _sizes(*lengths: int) -> list[Size]:
    return [(length,) for length in lengths]


# Every length with one or two repeats comes first: a model must copy before it can count.
_LENGTHS_AND_REPEATS: list[Size] = sorted(
    product(range(1, 11), range(1, sequences.MOST_REPEATS + 1)),
    key=lambda size: (size[1] > 2, math.prod(size)),
)

TASKS: dict[TaskName, Task] = {
    "copy": Task(
        sequences.copy,
        "length",
        training_sizes=_sizes(*range(1, 21)),
        validation_sizes=_sizes(19, 100),
        test_sizes=_sizes(20, 40, 80, 120),
        recipe=Recipe(sequences=48_000, batch_size=16, learning_rate=1.5e-3),
        # With no state of its own, it acts at step 1,000 as it learned to at step 10.
        controller="feedforward",
        # Without noise, about one sequence in a thousand nudges the waiting read head off its slot.
        input_noise=0.3,
    ),
    "reverse": Task(
        sequences.reverse,
        "length",
        training_sizes=_sizes(*range(1, 21)),
        validation_sizes=_sizes(19, 30),
        test_sizes=_sizes(20, 40),
        recipe=Recipe(sequences=64_000, batch_size=16, learning_rate=3e-3),
    ),
    "repeat-copy": Task(
        sequences.repeat_copy,
        "length x repeats",
        training_sizes=_LENGTHS_AND_REPEATS,
        curriculum=_LENGTHS_AND_REPEATS,
        validation_sizes=[(2, 9), (9, 2), (6, 6), (9, 10)],
        test_sizes=[(10, 10), (20, 10), (10, 20)],
        recipe=Recipe(sequences=240_000, batch_size=16, learning_rate=5e-3),
    ),
    "recall": Task(
        sequences.recall,
        "items",
        training_sizes=_sizes(*range(2, 7)),
        validation_sizes=_sizes(5, 9),
        test_sizes=_sizes(6, 12),
        recipe=Recipe(sequences=64_000, batch_size=16, learning_rate=3e-3),
    ),
    "ngrams": Task(
        sequences.ngrams,
        "length",
        training_sizes=_sizes(200),
        validation_sizes=_sizes(200),
        test_sizes=_sizes(200),
        recipe=Recipe(sequences=32_000, batch_size=16, learning_rate=5e-3),
        lookup_table=True,
        optimum=sequences.optimal_ngram_logits,
    ),
    "sort": Task(
        sequences.priority_sort,
        "length",
        training_sizes=_sizes(20),
        validation_sizes=_sizes(20),
        test_sizes=_sizes(20),
        recipe=Recipe(sequences=160_000, batch_size=32, learning_rate=5e-3),
        curriculum=_sizes(*range(3, 21)),
        heads=2,
        lookup_table=True,
    ),
}
