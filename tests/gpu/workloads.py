"""Training steps on meta tensors, which take no room at any size and refuse every host read."""

import torch
from torch.utils import _pytree as pytree

from tests.support.functions import function_inputs
from tritonmem import LRUAMemory, MemoryAugmentedRNN, NTMMemory, functional

MEMORIES = {
    "copy": NTMMemory(128, 20),
    "omniglot": LRUAMemory(128, 40, heads=4),
    "ntm-large": NTMMemory(4096, 64),
    "lrua-large": LRUAMemory(4096, 64, heads=4),
    "ntm-64k": NTMMemory(65536, 32, read_heads=4, write_heads=4),
    "ntm-odd": NTMMemory(127, 21),
    "ntm-ones": NTMMemory(1, 1, shift_range=0),
    "lrua-ones": LRUAMemory(1, 1, heads=1, key_strength=False, separate_values=False),
    "ntm-limits": NTMMemory(2**22, 1024, read_heads=16, write_heads=16, shift_range=8),
    "lrua-limits": LRUAMemory(2**22, 1024, heads=16),
    "none": None,
}


def model(name, hidden_size=100, **options):
    options = {"memory": MEMORIES[name], "backend": "triton", "device": "meta", **options}
    return MemoryAugmentedRNN(9, hidden_size, output_size=8, **options)


def train(rnn, steps=3, batch=2, masked=False):
    device = next(rnn.parameters()).device
    reset = torch.zeros(steps, batch, dtype=torch.bool, device=device) if masked else None
    rnn(torch.zeros(steps, batch, 9, device=device), reset=reset)[0].sum().backward()


def run_functions(batch, slots, width, heads, taps):
    for name in functional.__all__:
        function = getattr(functional, name)
        with torch.device("meta"):
            inputs = function_inputs(function, batch, slots, width, heads, taps)
        results = function(*(x.requires_grad_() for x in inputs.values()), backend="triton")
        sum(x.sum() for x in pytree.tree_leaves(results)).backward()


def run_controllers(hidden_size=100, batch=2):
    kinds = ("lstm", {}), ("gru", {}), ("rnn", {}), ("feedforward", {"nonlinearity": "relu"})
    for controller, options in kinds:
        train(model("none", hidden_size, controller=controller, **options), 2, batch, masked=True)
