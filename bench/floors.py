"""Parts of a training step that no implementation can avoid, to be timed alone."""

import torch

from bench.plain.pytorch import Result, Run
from bench.plain.rnn import arrange_weights
from bench.settings import DEVICE
from bench.shape import Shape

# Over the memory, per time step: three forward and five backward. Replay earns no credit.
PASSES = 8


def traffic_bytes(shape: Shape) -> int:
    return PASSES * shape.steps * shape.memory_bytes


def device_copy(shape: Shape) -> Run:
    """Move `traffic_bytes(shape)` by copying one memory to another."""
    source, target = torch.rand(2, shape.batch, shape.slots, shape.width, device=DEVICE)

    def run() -> Result:
        for _ in range(traffic_bytes(shape) // (2 * shape.memory_bytes)):
            target.copy_(source)
        return Result([target])

    return run


def matrix_products(shape: Shape) -> Run:
    """The plain model's products with its weight matrices, forward and backward."""
    products = []
    for name, weight in arrange_weights(shape, shape.rnn().state_dict()).items():
        if weight.dim() == 2:
            calls = 1 if name in ("input", "output") else shape.steps
            rows = shape.batch * shape.steps // calls
            input, gradient = (torch.rand(rows, size, device=DEVICE) for size in weight.shape)
            pairs = [(input, weight), (input.T, gradient)]
            if name != "input":  # whose input needs no gradient
                pairs.append((gradient, weight.T))
            products += calls * pairs

    def run() -> Result:
        for left, right in products:
            product = left @ right
        return Result([product])

    return run
