"""How well an answer matches its target."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from examples.common.devices import to_device
from examples.copy.tasks import Size, Task

ROWS_AT_ONCE = 100


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """The mean over the bits of the answer steps, in nats."""
    return binary_cross_entropy_with_logits(
        logits[-len(target) :], to_device(target, logits.device)
    )


def score(
    predict: Callable[[Tensor], Tensor],
    device: torch.device,
    task: Task,
    sizes: list[Size],
    rows: int,
) -> dict[str, float]:
    """Wrong bits and cross-entropy in bits per sequence, on `rows` sequences of each size."""
    wrong = cost = 0.0
    for size in sizes:
        for part in torch.arange(rows).split(ROWS_AT_ONCE):
            input, target = task.draw(len(part), *size)
            logits = predict(to_device(input, device))[-len(target) :].cpu()
            wrong += int(((logits > 0) != target.bool()).sum())
            cost += float(cross_entropy(logits, target)) * target.numel() / math.log(2)
    count = rows * len(sizes)
    return {"wrong_bits": wrong / count, "cost_bits": cost / count}
