"""The tasks' sequences. A batch has one size, and its answer takes up the last steps.

Bits go in as −1 and +1, so that a vector of zeros differs from no input. Targets are 0 and 1.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

BITS = 8
ITEM_BITS = 6
ITEM_LENGTH = 3
CONTEXT_BITS = 5
MOST_REPEATS = 10


class Batch(NamedTuple):
    input: Tensor  # [T,B,input_size]
    target: Tensor  # [answer steps,B,output_size]


def _random_bits(*shape: int) -> Tensor:
    return torch.randint(2, shape, dtype=torch.float32)


def _signed(bits: Tensor) -> Tensor:
    return 2 * bits - 1


def _ask(shown: Tensor, target: Tensor) -> Batch:
    """Show `shown`, then a delimiter on a channel of its own, then nothing during the answer."""
    input = pad(shown, (0, 1, 0, 0, 0, 1 + len(target)))
    input[len(shown), :, -1] = 1
    return Batch(input, target)


def copy(rows: int, length: int) -> Batch:
    bits = _random_bits(length, rows, BITS)
    return _ask(_signed(bits), bits)


def reverse(rows: int, length: int) -> Batch:
    input, target = copy(rows, length)
    return Batch(input, target.flip(0))


def repeat_copy(rows: int, length: int, repeats: int = MOST_REPEATS) -> Batch:
    """The count comes with the delimiter. A marker on a ninth channel ends the answer."""
    bits = _random_bits(length, rows, BITS)
    target = pad(bits.repeat(repeats, 1, 1), (0, 1, 0, 0, 0, 1))
    target[-1, :, -1] = 1
    batch = _ask(pad(_signed(bits), (0, 1)), target)
    mean, variance = (MOST_REPEATS + 1) / 2, (MOST_REPEATS**2 - 1) / 12
    batch.input[length, :, BITS] = (repeats - mean) / variance**0.5
    return batch


def recall(rows: int, items: int) -> Batch:
    """Show items, each after a marker; then one of them between delimiters. Answer the next."""
    bits = _random_bits(items, ITEM_LENGTH, rows, ITEM_BITS)
    asked, row = torch.randint(items - 1, (rows,)), torch.arange(rows)
    query, target = (bits[item, :, row].transpose(0, 1) for item in (asked, asked + 1))
    shown = pad(_signed(torch.cat([bits, query[None]])), (0, 1, 0, 0, 1, 0))
    shown[:-1, 0, :, -1] = 1
    batch = _ask(shown.flatten(0, 1), target)
    batch.input[items * (ITEM_LENGTH + 1), :, -1] = 1
    return batch


def ngrams(rows: int, length: int) -> Batch:
    """Bits from a new table of 6-gram probabilities for each row. Predict every next bit."""
    table = torch.sin(torch.pi / 2 * torch.rand(rows, 2**CONTEXT_BITS, 1)) ** 2  # Beta(½,½)
    chance = torch.rand(length, rows, 1, 1).numpy()
    # The loop runs on NumPy arrays, whose small operations cost far less than torch's.
    bits, row = chance < 0.5, torch.arange(rows).numpy()
    context, probabilities = 0 * row, table.numpy()
    for t in range(length):
        if t >= CONTEXT_BITS:
            bits[t, :, 0] = chance[t, :, 0] < probabilities[row, context]
        context = (2 * context + bits[t, :, 0, 0]) % 2**CONTEXT_BITS
    sequence = torch.from_numpy(bits[:, :, 0]).float()
    return Batch(_signed(sequence[:-1]), sequence[1:])


def optimal_ngram_logits(input: Tensor) -> Tensor:
    """The Bayesian optimum, (N₁ + ½) / (N₁ + N₀ + 1), from counts of the context so far."""
    bits = (input[..., 0] > 0).long()
    if len(bits) <= CONTEXT_BITS:
        return torch.zeros_like(input)
    powers = 2 ** torch.arange(CONTEXT_BITS, device=input.device)
    contexts = (bits.unfold(0, CONTEXT_BITS, 1) * powers).sum(-1)
    current = one_hot(contexts, 2**CONTEXT_BITS)
    followed_by = bits[CONTEXT_BITS:, :, None]
    ones, zeros = (
        ((current[:-1] * (followed_by == bit)).cumsum(0) * current[1:]).sum(-1) for bit in (1, 0)
    )
    return pad(torch.log((ones + 0.5) / (zeros + 0.5)), (0, 0, CONTEXT_BITS, 0))[..., None]


def priority_sort(rows: int, length: int) -> Batch:
    """Show vectors with priorities in [−1,1]. Answer the top four fifths, highest first."""
    bits = _random_bits(length, rows, BITS)
    priorities = _signed(torch.rand(length, rows, 1))
    order = priorities.argsort(0, descending=True)[: length * 4 // 5]
    return _ask(torch.cat([_signed(bits), priorities], -1), bits.take_along_dim(order, 0))
