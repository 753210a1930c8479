"""What only a card can show. Under the interpreter the same tests rehearse at tiny sizes."""

import pytest
import torch
import triton
from torch.utils import _pytree as pytree

from tests.support.bound import assert_matches_reference, assert_trees_equal, evaluate
from tests.support.functions import each_function, function_inputs
from tests.support.models import (
    each_memory,
    make_memory,
    make_rnn,
    random_input,
    sequence_inputs,
    step_inputs,
)
from tests.support.tensors import to
from tritonmem import functional

ON_CARD = not triton.knobs.runtime.interpret
MANY_HEADS = {
    "ntm": {"read_heads": 16, "write_heads": 16, "shift_range": 8},
    "lrua": {"heads": 16},
}


def size(on_card, rehearsed):
    return on_card if ON_CARD else rehearsed


both_forms = pytest.mark.parametrize(("slots", "width"), size([(128, 40), (4096, 64)], [(7, 3)]))


@each_function
def test_functions_on_a_large_memory(function, device):
    inputs = function_inputs(function, *size((3, 65_537, 33, 5), (1, 7, 3, 2)))
    assert_matches_reference(function, inputs, "triton", device)


@each_memory
@pytest.mark.parametrize(
    ("batch", "slots", "width", "many_heads"),
    size(
        [(1, 2**22, 8, False), (2, 301, 1024, True), (100_000, 16, 4, False)],
        [(1, 17, 3, True)],
    ),
)
def test_a_step_at_the_limits(kind, batch, slots, width, many_heads, device):
    memory = make_memory(kind, slots, width, **(MANY_HEADS[kind] if many_heads else {}))
    assert_matches_reference(memory, step_inputs(memory, batch), "triton", device)


@each_memory
@both_forms
def test_sequences_match_the_reference(kind, slots, width, device):
    rnn = make_rnn(make_memory(kind, slots, width))
    assert_matches_reference(rnn, sequence_inputs(rnn, *size((7, 3), (2, 1))), "triton", device)


@pytest.mark.parametrize("heads", [1, 4])
@pytest.mark.parametrize(
    ("slots", "width"), size([(300, 40), (500, 64), (127, 21), (3001, 37), (4096, 64)], [(7, 3)])
)
def test_equal_slots_get_equal_weights(slots, width, heads, device):
    """Or LRUA would break exact ties by rounding, and not by index."""
    inputs = function_inputs(functional.content_weights, size(8, 1), slots, width, heads)
    inputs["memory"][:, 1::2] = inputs["memory"][:, :1]
    weights = functional.content_weights(**to(inputs, device), backend="triton")
    assert (weights[..., 1::2] == weights[..., :1]).all()


@each_memory
@both_forms
def test_repeats_are_equal_to_the_bit(kind, slots, width, device):
    rnn = make_rnn(make_memory(kind, slots, width))
    inputs = sequence_inputs(rnn, *size((20, 40), (2, 1)))
    first = evaluate(rnn, inputs, "triton", device)
    for _ in range(size(20, 1)):
        assert_trees_equal(evaluate(rnn, inputs, "triton", device), first)


@each_memory
def test_the_row_past_two_to_the_31_elements(kind, device):
    """Rows are independent, and are tiled alike at any batch size."""
    batch, slots, width = size((33, 2**16, 1024), (2, 7, 3))
    if ON_CARD and torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("needs 30 GiB of free GPU memory")
    memory = make_memory(kind, slots, width, backend="triton")
    row = pytree.tree_map(lambda x: x.to(device), step_inputs(memory, batch=1))

    def last_row(rows):
        inputs = pytree.tree_map(lambda x: x.expand(rows, *x.shape[1:]).contiguous(), row)
        sources = inputs["interface"].requires_grad_(), inputs["state"].contents.requires_grad_()
        reads, state = memory(**inputs)
        grads = torch.autograd.grad(reads.square().sum() + state.contents.sum(), sources)
        return pytree.tree_map(lambda x: x[-1].detach().clone(), (reads, state, grads))

    assert_trees_equal(last_row(batch), last_row(1))
    torch.cuda.empty_cache()


def captured(function):
    """A function that repeats `function` and returns its results. On a card it replays a graph."""
    if not ON_CARD:
        return function
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()  # compiles, and lets cuBLAS allocate
    with torch.cuda.graph(graph, stream=stream):
        results = function()

    def replay():
        graph.replay()
        return results

    return replay


@each_memory
@both_forms
def test_a_captured_training_step_follows_its_inputs(kind, slots, width, device):
    rnn = make_rnn(make_memory(kind, slots, width), backend="triton").to(device)
    steps, batch = size((9, 4), (2, 1))
    input, lengths = random_input(steps, batch, device), torch.full((batch,), steps, device=device)

    def train():
        output, _ = rnn(input, lengths=lengths)
        return output.detach(), torch.autograd.grad(output.square().sum(), list(rnn.parameters()))

    replay = captured(train)
    input.normal_()
    lengths[0] -= 1
    torch.testing.assert_close(replay(), train())
