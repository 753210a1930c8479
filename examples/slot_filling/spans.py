"""BIO tags as spans: choosing well-formed ones, and span F1 as conlleval defines it."""

import torch
from torch import Tensor


def spans(tags: list[str]) -> list[tuple[str, int, int]]:
    """Each span's slot, start and stop. An I- tag that continues nothing starts a span."""
    found: list[tuple[str, int, int]] = []
    for position, tag in enumerate(tags):
        if position and _continues(tags[position - 1], tag):
            found[-1] = (*found[-1][:2], position + 1)
        elif tag != "O":
            found.append((tag[2:], position, position + 1))
    return found


def span_f1(predicted: list[list[str]], expected: list[list[str]]) -> float:
    """In %. A span counts only if its slot and both its ends are right."""
    ours, theirs = (
        {(row, *span) for row, tags in enumerate(rows) for span in spans(tags)}
        for rows in (predicted, expected)
    )
    return 200 * len(ours & theirs) / max(1, len(ours) + len(theirs))


def best_tags(logits: Tensor, lengths: Tensor, names: list[str]) -> list[list[str]]:
    """The likeliest tags `[T,B,tags]` in which every I- tag continues a span (Viterbi)."""
    allowed = torch.tensor(
        [[tag[0] != "I" or _continues(last, tag) for last in ["O", *names]] for tag in names]
    ).log()
    scores, came_from = [logits[0] + allowed[:, 0]], []
    for step in logits[1:]:
        score, last = (scores[-1][:, None] + allowed[:, 1:]).max(-1)
        scores.append(score + step)
        came_from.append(last.numpy())
    rows = []
    for row, length in enumerate(lengths.tolist()):
        path = [int(scores[length - 1][row].argmax())]
        for last in reversed(came_from[: length - 1]):
            path.append(last[row, path[-1]])
        rows.append([names[tag] for tag in reversed(path)])
    return rows


def _continues(last: str, tag: str) -> bool:
    return tag[0] == "I" and last[2:] == tag[2:]
