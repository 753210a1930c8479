import pytest
import torch

from tests.support.bound import assert_trees_close
from tests.support.models import (
    any_memory,
    each_memory,
    make_rnn,
    random_input,
    sequence_inputs,
    skip_if_interpreted,
)


@any_memory
@pytest.mark.parametrize("steps", [128, 129, 300])
def test_chunks_without_gradients_equal_one_pass(kind, steps, device):
    """With no backward pass to come, the sequence runs 128 steps at a time."""
    rnn = make_rnn(kind, num_layers=2, dropout=0.3, device=device)
    inputs = sequence_inputs(rnn, steps, batch=6)
    inputs["lengths"] = torch.tensor([steps, 0, 127, 128, 129, 257]).clamp(max=steps)
    times = torch.tensor([128, 128, 128, 127, 128, 256], device=device)
    inputs["reset"] = torch.arange(steps, device=device)[:, None] == times

    def run(with_gradients):
        torch.manual_seed(3)
        with torch.set_grad_enabled(with_gradients):
            return rnn(**inputs)

    assert_trees_close(run(False), run(True))


@each_memory
def test_ten_thousand_steps_stay_finite(kind, any_backend, device, runs_on):
    skip_if_interpreted(any_backend, device)
    rnn = make_rnn(kind, backend=any_backend, device=device)
    with runs_on(any_backend), torch.no_grad():
        output, state = rnn(random_input(10_000, 1, device))
    assert output.isfinite().all()
    assert state.memory.contents.isfinite().all()
    assert_trees_close(state.memory.read_weights.sum(-1), torch.ones(1, 2, device=device))


@each_memory
def test_gradients_over_ten_thousand_steps_stay_finite(kind, device):
    rnn = make_rnn(kind, device=device)
    rnn(random_input(10_000, 1, device))[0].square().mean().backward()
    assert all(x.grad.isfinite().all() for x in rnn.parameters())
