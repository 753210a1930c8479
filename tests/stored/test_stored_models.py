"""What users saved with a release opens whole, and gives what it gave then.

A case holds a `state_dict` or a whole pickled model, a state, an input, and the output and final
state that follow. Never make a file again: add new ones for a new release.
"""

from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_structure

from tritonmem import LRUAMemory, MemoryAugmentedRNN, NTMMemory, Trace

HERE = Path(__file__).parent
MODELS = {
    "0.1.0-ntm": {"memory": NTMMemory(5, 3, read_heads=2, write_heads=2, shift_range=2)},
    "0.1.0-lrua": {"memory": LRUAMemory(5, 3, heads=2), "controller": "gru", "num_layers": 2},
    "0.1.0-bare": {"memory": None, "controller": "feedforward"},
}


def assert_same(found, saved):
    assert tree_structure(found) == tree_structure(saved)
    torch.testing.assert_close(tree_leaves(found), tree_leaves(saved), rtol=1e-4, atol=1e-5)


def unpickle(name, backend, device):
    case = torch.load(HERE / "0.1.0-pickled-models.pt", device, weights_only=False)[name]
    case["model"].backend = backend
    return case


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_continues_from_a_saved_state(name, any_backend, device):
    saved = torch.load(HERE / f"{name}.pt", map_location=device)
    rnn = MemoryAugmentedRNN(2, 4, backend=any_backend, device=device, **MODELS[name])
    rnn.load_state_dict(saved["state_dict"])
    assert_same(rnn(saved["input"], saved["state"]), (saved["output"], saved["final"]))


@pytest.mark.parametrize("name", ["ntm", "lrua", "bare", "pruned", "ntm_memory", "lrua_memory"])
def test_a_pickled_model_continues_from_a_saved_state(name, any_backend, device):
    saved = unpickle(name, any_backend, device)
    assert_same(saved["model"](saved["input"], saved["state"]), (saved["output"], saved["final"]))


@pytest.mark.parametrize("name", ["ntm", "lrua"])
@torch.no_grad()
def test_a_pickled_model_streams_and_starts_afresh(name):
    saved = unpickle(name, "auto", "cpu")
    rnn, state = saved["model"], saved["state"]
    for input in saved["input"].unbind(int(rnn.batch_first)):
        _, state = rnn.step(input, state)
    assert_same(state, saved["final"])
    rnn.reset_parameters()
    assert rnn.interface.bias.equal(rnn.memory.initial_bias())


@pytest.mark.parametrize("name", ["ntm", "lrua", "bare"])
def test_a_saved_trace_passes_a_default_load(name):
    trace, saved = torch.load(HERE / "0.1.0-traces.pt")[name], unpickle(name, "auto", "cpu")
    assert type(trace) is Trace
    assert_same(saved["model"].trace(saved["input"], saved["state"], lengths=[3, 1, 2]), trace)
