"""Holds the Triton back end to the float64 reference, in values and gradients."""

import copy

import torch
from torch.utils import _pytree as pytree

from tritonmem import MemoryAugmentedRNN, functional


def evaluate(function, inputs, backend, dtype, device):
    """`function(backend, *inputs)`'s outputs, then the gradients of a fixed mix of them."""
    inputs = pytree.tree_map_only(
        torch.Tensor, lambda x: x.detach().to(device, dtype).requires_grad_(), inputs
    )
    outputs = pytree.tree_leaves(function(backend, *inputs))
    generator = torch.Generator().manual_seed(1)
    mix = sum(
        (x * torch.randn(x.shape, generator=generator).to(device)).sum()
        for x in outputs
        if x is not None
    )
    leaves = [x for x in pytree.tree_leaves(inputs) if x is not None]
    grads = torch.autograd.grad(mix, leaves, materialize_grads=True)
    return [x.detach().double() for x in (*outputs, *grads) if x is not None and x.numel()]


def assert_matches_reference(function, inputs, device):
    exact = evaluate(function, inputs, "reference", torch.float64, device)
    rounded = evaluate(function, inputs, "reference", torch.float32, device)
    found = evaluate(function, inputs, "triton", torch.float32, device)
    for index, (expected, plain, actual) in enumerate(zip(exact, rounded, found, strict=True)):
        bound = max(1e-4 * expected.abs().max() + 1e-6, 4 * (plain - expected).abs().max())
        assert (actual - expected).abs().max() <= bound, f"result {index}"


def random_state(memory, batch):
    """Its usages are far apart, so that rounding cannot change which slots are least used."""
    state = memory.initial_state(batch)
    tensors = [torch.randn_like(state.contents)]
    for weights in (state.read_weights, state.write_weights):
        tensors.append((3 * torch.randn_like(weights)).softmax(-1))
    if hasattr(state, "usage"):
        tensors.append(torch.rand_like(state.usage).argsort() * 0.37)
    return type(state)(*tensors)


def sequence_problem(memory, steps, batch, hidden_size=5, masks=None, **options):
    """A function of a model's input, state and parameters, and random values for them."""
    rnn = MemoryAugmentedRNN(3, hidden_size, memory=memory, **options)
    state = pytree.tree_map_only(torch.Tensor, torch.randn_like, rnn.initial_state(batch))
    if memory is not None:
        state = type(state)(state.controller, state.reads, random_state(memory, batch))

    def run(backend, input, state, parameters):
        model = MemoryAugmentedRNN(3, hidden_size, memory=memory, backend=backend, **options)
        moved = {name: mask.to(input.device) for name, mask in (masks or {}).items()}
        return torch.func.functional_call(model, parameters, (input, state), moved)

    return run, (torch.randn(steps, batch, 3), state, dict(rnn.named_parameters()))


def step_problem(memory, batch):
    """The same for one step of a memory on its own."""

    def run(backend, interface, state):
        module = copy.copy(memory)
        module.backend = backend
        return module(interface, state)

    return run, (torch.randn(batch, memory.interface_size), random_state(memory, batch))


def function_inputs(name, batch, slots, width, heads, taps=3):
    keys, memory = torch.randn(batch, heads, width), torch.randn(batch, slots, width)
    weights, scalars = torch.randn(batch, heads, slots).softmax(-1), torch.rand(batch, heads)
    return {
        "cosine_similarity": (keys, memory),
        "content_weights": (keys, memory, 5 * scalars),
        "circular_shift": (weights, torch.rand(batch, heads, taps)),
        "sharpen": (weights, 1 + 3 * scalars),
        "erase_add": (memory, weights, torch.rand_like(keys), keys),
        "lrua_write": (memory, torch.randn(batch, slots), weights, keys, scalars),
    }[name]


def function_named(name):
    return lambda backend, *inputs: getattr(functional, name)(*inputs, backend=backend)
