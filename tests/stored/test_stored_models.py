"""What users saved with a release opens whole, and gives what it gave then.

A file holds a `state_dict`, a state, an input, and the output and final state that follow.
Never make one again: add new files for a new release.
"""

from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tritonmem import LRUAMemory, MemoryAugmentedRNN, NTMMemory

MODELS = {
    "0.1.0-ntm": {"memory": NTMMemory(5, 3, read_heads=2, write_heads=2, shift_range=2)},
    "0.1.0-lrua": {"memory": LRUAMemory(5, 3, heads=2), "controller": "gru", "num_layers": 2},
    "0.1.0-bare": {"memory": None, "controller": "feedforward"},
}


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_continues_from_a_saved_state(name, any_backend, device):
    saved = torch.load(Path(__file__).with_name(f"{name}.pt"), map_location=device)
    rnn = MemoryAugmentedRNN(2, 4, backend=any_backend, device=device, **MODELS[name])
    rnn.load_state_dict(saved["state_dict"])
    output, state = rnn(saved["input"], saved["state"])
    assert type(state.memory) is type(saved["final"].memory)
    torch.testing.assert_close(
        [output, *tree_leaves(state)],
        [saved["output"], *tree_leaves(saved["final"])],
        rtol=1e-4,
        atol=1e-5,
    )
