import math
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch

from examples.copy import sequences
from examples.copy.scoring import score
from examples.copy.tasks import TASKS


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def bits(input):
    return (input > 0).float()


def test_copy_writes_its_figures_and_pictures(example, saved, tmp_path):
    example("copy --sequences 2 --batch-size 2 --test-sequences 2 --out out")
    assert list(saved("out").metrics["wrong_bits"]) == ["20", "40", "80", "120"]
    assert {path.name for path in tmp_path.glob("out/*.png")} == {"sequence.png", "learning.png"}


@pytest.mark.parametrize(
    "flags", [*(f"--task {task}" for task in TASKS if task != "copy"), "--model lstm"]
)
def test_every_task_trains(example, saved, no_pictures, monkeypatch, flags):
    monkeypatch.setattr("examples.copy.__main__.VALIDATION_ROWS", 1)
    example("copy --sequences 2 --batch-size 2 --test-sequences 1 --out out", flags)
    assert saved("out").history[-1]["loss"] == pytest.approx(math.log(2), abs=0.1)


def test_a_length_past_128_runs_in_a_larger_memory(example, saved, short_copy):
    example(short_copy, "--sequences 2 --test-length 5 --test-length 130 --out out")
    assert saved("out").metrics["slots"] == {"1": 128, "2": 128, "5": 128, "130": 512}


def test_the_baseline_is_validated_only_where_it_trains():
    assert TASKS["copy"].for_baseline().validation_sizes == [(19,)]


def test_copy_needs_no_downloader():
    script = "import sys; sys.modules['pooch'] = None; import examples.copy.__main__"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("name", [name for name in TASKS if name != "ngrams"])
def test_nothing_is_shown_during_the_answer(name):
    task = TASKS[name]
    input, target = task.draw(4, *task.training_sizes[-1])
    assert not input[-len(target) :].any()
    assert input[-len(target) - 1, :, -1].eq(1).all()


def test_copy_and_reverse():
    input, target = sequences.copy(3, 5)
    assert input.shape == (11, 3, 9)
    assert torch.equal(bits(input[:5, :, :8]), target)
    input, target = sequences.reverse(3, 5)
    assert torch.equal(bits(input[[4, 3, 2, 1, 0], :, :8]), target)


def test_repeat_copy():
    input, target = sequences.repeat_copy(2, 2, 3)
    assert torch.equal(bits(input[[0, 1, 0, 1, 0, 1], :, :8]), target[:6, :, :8])
    assert target[:, 0, 8].tolist() == [0, 0, 0, 0, 0, 0, 1]
    counts = torch.stack([sequences.repeat_copy(1, 1, n).input[1, 0, 8] for n in range(1, 11)])
    assert (counts.mean(), counts.std(correction=0)) == pytest.approx((0, 1), abs=1e-6)


def test_recall_answers_the_item_after_the_query():
    input, target = sequences.recall(50, 4)
    asked = set()
    for row in range(50):
        *items, query = (input[4 * n + 1 : 4 * n + 4, row, :6].tolist() for n in range(5))
        asked.add(index := items.index(query))
        assert torch.equal(bits(torch.tensor(items[index + 1])), target[:, row])
    assert asked == {0, 1, 2}


def test_priority_sort():
    input, target = sequences.priority_sort(3, 20)
    for row in range(3):
        ranked = sorted(input[:20, row].tolist(), key=lambda step: -step[8])
        assert torch.equal(bits(torch.tensor(ranked)[:16, :8]), target[:, row])


def test_ngrams_predict_the_next_bit_and_the_optimum_counts_contexts():
    input, target = sequences.ngrams(2, 200)
    assert torch.equal(bits(input[1:]), target[:-1])
    chances = sequences.optimal_ngram_logits(input).sigmoid()
    for row in range(2):
        seen, counts = bits(input[:, row, 0]).tolist(), Counter()
        for t in range(4, len(seen)):
            context = tuple(seen[t - 4 : t + 1])
            ones, zeros = counts[context, 1], counts[context, 0]
            assert chances[t, row, 0] == pytest.approx((ones + 0.5) / (ones + zeros + 1), abs=1e-6)
            counts[context, target[t, row, 0].item()] += 1


def test_the_ngram_optimum_costs_what_the_paper_reports():
    cost = score(
        sequences.optimal_ngram_logits, torch.device("cpu"), TASKS["ngrams"], [(200,)], 2000
    )["cost_bits"]
    assert cost == pytest.approx(131.6, abs=3)


def test_scores_are_per_sequence_and_for_the_answer_only():
    def three_bits_wrong(input):
        logits = 20 * input[..., :8].roll(len(input) // 2 + 1, 0)
        logits[-1, :, :3] *= -1
        return logits

    result = score(three_bits_wrong, torch.device("cpu"), TASKS["copy"], [(2,), (7,)], 130)
    assert result == pytest.approx({"wrong_bits": 3, "cost_bits": 3 * 20 / math.log(2)}, rel=1e-4)
