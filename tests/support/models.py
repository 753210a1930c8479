"""Small seeded models, and states and inputs for them."""

import dataclasses
import inspect

import pytest
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from tests.support.bound import mix
from tritonmem import LRUAState, MemoryAugmentedRNN
from tritonmem.memory.fused import FusedMemory

INPUT_SIZE, HIDDEN_SIZE, OUTPUT_SIZE = 3, 5, 4
SLOTS, WIDTH, READ_HEADS = 7, 3, 2

KINDS = sorted(FusedMemory.by_name, reverse=True)
each_memory = pytest.mark.parametrize("kind", KINDS)
any_memory = pytest.mark.parametrize("kind", [*KINDS, None])

_CONTROLLERS = {
    "lstm": {},
    "stacked_gru": {"controller": "gru", "num_layers": 2},
    "relu": {"controller": "rnn", "nonlinearity": "relu"},
    "stacked_feedforward": {"controller": "feedforward", "num_layers": 2},
    "own": {"controller": "own"},
}
each_controller = pytest.mark.parametrize("options", _CONTROLLERS.values(), ids=_CONTROLLERS)


def is_interpreted(backend, device):
    """Triton's interpreter takes a tenth of a second a step, so long cases must shrink."""
    return backend == "triton" and device.type == "cpu"


def skip_if_interpreted(backend, device):
    if is_interpreted(backend, device):
        pytest.skip("too slow for Triton's interpreter; runs on a GPU")


def make_memory(kind, slots=SLOTS, width=WIDTH, **options):
    torch.manual_seed(0)
    memory_type = FusedMemory.by_name[kind]
    (heads,) = {"read_heads", "heads"}.intersection(inspect.signature(memory_type).parameters)
    return memory_type(slots, width, **{heads: READ_HEADS, **options})


def make_rnn(memory, **options):
    """`memory` is one of `KINDS` for a small one, a module, or None."""
    if isinstance(memory, str):
        memory = make_memory(memory)
    torch.manual_seed(0)
    if options.get("controller") == "own":
        options["controller"] = OwnController(INPUT_SIZE + (memory.read_size if memory else 0))
    options = {"output_size": OUTPUT_SIZE, **options}
    return MemoryAugmentedRNN(INPUT_SIZE, HIDDEN_SIZE, memory=memory, **options)


class OwnController(nn.Module):
    """A user's controller, with a learned start and a nested state."""

    def __init__(self, input_size):
        super().__init__()
        self.layer = nn.Linear(input_size + HIDDEN_SIZE, HIDDEN_SIZE)
        self.start = nn.Parameter(torch.randn(HIDDEN_SIZE))

    def initial_state(self, batch_size):
        steps = self.start.new_zeros(batch_size, dtype=torch.int64)
        return {"hidden": [self.start.expand(batch_size, -1)], "steps": steps}

    def forward(self, input, state):
        hidden = self.layer(torch.cat([input, *state["hidden"]], 1)).tanh()
        return hidden, {"hidden": [hidden], "steps": state["steps"] + 1}


def random_input(steps=3, batch=2, device=None):
    return torch.randn(steps, batch, INPUT_SIZE).to(device)


def random_memory_state(memory, batch):
    """What decides a choice of slots is far apart, so that rounding cannot change the choice."""

    def draw(stored):
        shape = batch, *stored.shape
        if stored.checkpointed:
            return torch.randn(shape)
        if stored.differentiable:
            return (2 * torch.randn(shape)).softmax(-1)
        return torch.rand(shape).argsort() * 0.37

    return memory.state_type(*map(draw, memory.description.state.values()))


def random_state(rnn, batch=2):
    def draw(x):
        return torch.randn(x.shape) if x.is_floating_point() else x

    state = rnn.initial_state(batch)
    device = state.reads.device
    state = pytree.tree_map_only(Tensor, draw, state)
    memory = None if rnn.memory is None else random_memory_state(rnn.memory, batch)
    return dataclasses.replace(state, memory=memory).to(device)


def sequence_inputs(rnn, steps=3, batch=2):
    """A call's keyword arguments, on the model's device."""
    state = random_state(rnn, batch)
    return {"input": random_input(steps, batch, state.reads.device), "state": state}


def masked_inputs(rnn):
    """The same with padding, and resets in real and in padded steps."""
    inputs = sequence_inputs(rnn, steps=4, batch=3)
    reset = torch.tensor([[0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 1, 0]]).bool()
    return {**inputs, "lengths": torch.tensor([4, 3, 0]), "reset": reset.to(inputs["input"].device)}


def step_inputs(memory, batch=2):
    interface = torch.randn(batch, memory.interface_size)
    return {"interface": interface, "state": random_memory_state(memory, batch)}


def set_fields(memory, interface, **values):
    """Fill the named fields of a raw interface, in place."""
    places = memory.description.places()
    for name, value in values.items():
        interface[..., places[name].start : places[name].stop] = value


def without_slot_order(result):
    """Drop what depends on how a fresh LRUA memory's ties fall: rounding may permute its slots."""
    output, state = result
    if isinstance(state.memory, LRUAState):
        return output, state.controller, state.reads, state.memory.contents.sum(1)
    return result


def call_without_slot_order(rnn, **inputs):
    return without_slot_order(rnn(**inputs))


def with_gradients(results, module):
    """`results`, and the gradients of a mix of them for the module's trained parameters."""
    trained = [x for x in module.parameters() if x.requires_grad]
    return results, torch.autograd.grad(mix(results), trained, materialize_grads=True)
