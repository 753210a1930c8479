"""A built-in memory behind a controller that is called at every step."""

import copy
import gc
import itertools
import weakref

import pytest
import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from tests.support.bound import (
    assert_matches_reference,
    assert_trees_close,
    assert_trees_equal,
    mix,
)
from tests.support.models import (
    each_memory,
    make_rnn,
    masked_inputs,
    random_input,
    sequence_inputs,
    with_gradients,
)

STEPS = 11  # in three segments
CPU = torch.device("cpu")


def with_reference(kind):
    rnn = make_rnn(kind, controller="own")
    reference = copy.deepcopy(rnn)
    reference.backend = "reference"
    return rnn, reference


def run_noting_hidden(rnn, **inputs):
    hidden = []
    with rnn.controller.register_forward_hook(lambda _, x, result: hidden.append(result[0])):
        return rnn(**inputs), hidden


@each_memory
@pytest.mark.parametrize("changed", ["controller", "interface"])
def test_one_run_each_way(kind, changed, runs_on):
    rnn = make_rnn(kind)
    getattr(rnn, changed).register_forward_hook(lambda *_: None)
    inputs = sequence_inputs(rnn, STEPS)
    with runs_on("numba") as calls:
        assert_matches_reference(rnn, inputs, "numba", CPU)
    assert calls == ["chain_forward", "chain_backward"]


@each_memory
@pytest.mark.parametrize("step", [0, 1, 4, 6, STEPS - 1])
def test_a_loss_that_reaches_only_an_earlier_step(kind, step):
    def use(rnn, **inputs):
        return run_noting_hidden(rnn, **inputs)[1][step]

    rnn = make_rnn(kind, controller="own")
    assert_matches_reference(rnn, sequence_inputs(rnn, STEPS), "numba", CPU, use)


@each_memory
def test_a_backward_pass_from_inside_the_controller(kind):
    def use(rnn, **inputs):
        def note(module, _, result):
            grads.append(torch.autograd.grad(result[0].sum(), rnn.interface.bias, **options))

        grads, options = [], {"retain_graph": True, "materialize_grads": True}
        with rnn.controller.register_forward_hook(note):
            return rnn(**inputs), grads

    rnn = make_rnn(kind, controller="own")
    assert_matches_reference(rnn, sequence_inputs(rnn, 6), "numba", CPU, use)


@each_memory
def test_a_retained_graph_goes_back_again_and_a_freed_one_raises(kind):
    rnn = make_rnn(kind, controller="own")
    output, state = rnn(random_input(STEPS))
    first = torch.autograd.grad(output.sum(), rnn.interface.weight, retain_graph=True)
    assert_trees_close(torch.autograd.grad(output.sum(), rnn.interface.weight), first)
    with pytest.raises(RuntimeError, match="a second time"):
        state.memory.contents.sum().backward()


@each_memory
@pytest.mark.parametrize("start", ["end", "middle"])
@pytest.mark.parametrize("calls_interface", [False, True])
def test_second_derivatives_through_a_trace_with_masks(kind, start, calls_interface):
    def use(rnn, **inputs):
        loss = mix(
            rnn.trace(**inputs) if start == "end" else run_noting_hidden(rnn, **inputs)[1][2]
        )
        sources = [inputs["input"], inputs["state"].memory.contents, rnn.interface.weight]
        return torch.autograd.grad(loss, sources, create_graph=True)

    rnn = make_rnn(kind, controller="own")
    if calls_interface:
        rnn.interface.register_forward_hook(lambda *_: None)
    assert_matches_reference(rnn, masked_inputs(rnn), "numba", CPU, use)


@each_memory
def test_batched_gradients(kind):
    def jacobian(rnn):
        return torch.autograd.functional.jacobian(lambda x: rnn(x, state)[0], input, vectorize=True)

    rnn, reference = with_reference(kind)
    input, state = sequence_inputs(rnn).values()
    assert_trees_close(jacobian(rnn), jacobian(reference))


@each_memory
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(kind, reentrant):
    rnn, input = make_rnn(kind, controller="own"), random_input(STEPS).requires_grad_()
    (expected,) = torch.autograd.grad(mix(rnn(input)[0]), input)
    mix(checkpoint(lambda x: rnn(x)[0], input, use_reentrant=reentrant)).backward()
    assert_trees_close(input.grad, expected)


@each_memory
def test_hooks_on_saved_tensors_get_the_whole_record(kind):
    rnn, input = make_rnn(kind, controller="own"), random_input(STEPS)
    with saved_tensors_hooks(torch.clone, lambda x: x):
        results = rnn(input)
    assert_trees_close(with_gradients(results, rnn), with_gradients(rnn(input), rnn))
    with saved_tensors_hooks(torch.clone, lambda x: x.half() if x.dim() == 4 else x):
        output, _ = rnn(input)
    with pytest.raises(RuntimeError, match=r"saved for the backward pass: expected .*float16"):
        output.sum().backward()


@each_memory
def test_a_state_that_was_changed_since_the_call_raises(kind):
    rnn = make_rnn(kind, controller="own")
    input, state = sequence_inputs(rnn).values()
    output, _ = rnn(input, state)
    state.memory.contents.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@each_memory
@pytest.mark.parametrize("goes_back", [False, True])
def test_the_record_is_freed_without_the_garbage_collector(kind, goes_back):
    def pack(x):
        saved.append(weakref.ref(copied := x.detach().clone()))
        return copied

    rnn, saved = make_rnn(kind, controller="own"), []
    gc.disable()
    try:
        with saved_tensors_hooks(pack, lambda x: x):
            trace = rnn.trace(random_input(STEPS))
        if goes_back:
            mix(trace).backward()
        else:
            del trace
        assert saved
        assert not any(x() is not None for x in saved)
    finally:
        gc.enable()


@each_memory
def test_only_the_given_state_needs_a_gradient(kind):
    def gradient(rnn):
        return torch.autograd.grad(mix(rnn.requires_grad_(False)(input, state)), contents)

    rnn, reference = with_reference(kind)
    input, state = sequence_inputs(rnn, STEPS).values()
    contents = state.memory.contents.requires_grad_()
    assert_trees_close(gradient(rnn), gradient(reference))


@each_memory
@pytest.mark.parametrize("autocast", [False, True])
@torch.no_grad()
def test_steps_round_like_a_call_in_half_precision(kind, autocast):
    dtype = torch.float32 if autocast else torch.bfloat16
    rnn, input, state = (
        make_rnn(kind, controller="own", dtype=dtype),
        random_input().to(dtype),
        None,
    )
    with torch.autocast("cpu", enabled=autocast):
        for x in input:
            _, state = rnn.step(x, state)
        assert_trees_equal(rnn(input)[1].memory, state.memory)


@each_memory
def test_a_controller_may_free_the_graph_of_earlier_steps(kind):
    def run(rnn):
        def learn(module, arguments, result):
            if next(steps) == 1:
                result[0].sum().backward()

        steps = itertools.count()
        with rnn.controller.register_forward_hook(learn):
            return rnn(input, state)[0], rnn.interface.weight.grad

    rnn, reference = with_reference(kind)
    input, state = sequence_inputs(rnn, 4).values()
    assert_trees_close(run(rnn), run(reference))
