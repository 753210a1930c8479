"""The built-in controller's pre-hooks fire once a call; global hooks see every submodule."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.modules import module as registry
from torch.nn.utils import prune

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.errors import refuses
from tests.support.models import (
    HIDDEN_SIZE,
    INPUT_SIZE,
    any_memory,
    make_rnn,
    masked_inputs,
    random_input,
    sequence_inputs,
    with_gradients,
)
from tests.support.tensors import map_floats
from tritonmem import RNNState

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*weight_norm.*:FutureWarning", "ignore:Full backward hook is firing"
)


def nothing(*_):
    return None


@any_memory
def test_pre_hook_fires_once_and_keeps_the_scan(kind, backend, device, runs_on):
    rnn, seen = make_rnn(kind, backend=backend, batch_first=True, device=device), []
    rnn.controller.register_forward_pre_hook(lambda *given: seen.append(given))
    input = random_input(2, 3, device)
    with runs_on(backend) as calls:
        with_gradients(rnn(input), rnn)
    assert calls == ["forward", "backward"]
    ((module, arguments),) = seen
    assert module is rnn.controller
    assert_trees_equal(arguments, (input.transpose(0, 1), rnn.initial_state(2).controller))


@pytest.mark.parametrize("hooked", [None, "controller", "interface"])
@torch.no_grad()
def test_pre_hook_fires_once_in_every_kind_of_call(hooked):
    rnn, shapes = make_rnn("ntm"), []
    input, state = sequence_inputs(rnn).values()
    rnn.controller.register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape[:2]))
    if hooked:
        getattr(rnn, hooked).register_forward_hook(nothing)
    rnn(input, state), rnn.trace(input, state), rnn.step(input[0], state), rnn(input[:0], state)
    assert shapes == [(3, 2), (3, 2), (1, 2), (0, 2)]


def changed(input, state):
    return input / input.norm(dim=-1, keepdim=True), map_floats(torch.neg, state)


@pytest.mark.parametrize("with_kwargs", [False, True])
def test_what_a_pre_hook_returns_is_used(with_kwargs, any_backend, device):
    """This one also turns the zeros at padding into NaN."""
    rnn = make_rnn("ntm", backend=any_backend, device=device)
    inputs = masked_inputs(rnn)
    start = inputs["state"]
    input, layers = changed(inputs["input"], start.controller)
    by_hand = {**inputs, "input": input, "state": RNNState(layers, start.reads, start.memory)}
    expected = with_gradients(rnn(**by_hand), rnn)

    def hook(module, args, *kwargs):
        input, state = changed(*args)
        return ((input,), {"state": state}) if kwargs else (input, state)

    rnn.controller.register_forward_pre_hook(hook, with_kwargs=with_kwargs)
    assert_trees_close(with_gradients(rnn(**inputs), rnn), expected)


@pytest.mark.parametrize(
    ("change", "error", "name", "expected", "got"),
    [
        (lambda x, s: x, TypeError, "the controller's pre-hook", "(input, state)", "1 argument"),
        (lambda x, s: (x[:1], s), ValueError, "input, after the pre-hooks", "[3, 2, 3]", "[1, 2"),
        (lambda x, s: (x, ((x[0], x[0]),)), ValueError, "state.controller", "[2, 5]", "[2, 3]"),
    ],
)
def test_what_a_pre_hook_returns_is_checked(change, error, name, expected, got):
    rnn = make_rnn("ntm")
    rnn.controller.register_forward_pre_hook(lambda _, arguments: change(*arguments))
    with refuses(error, name, expected, got):
        rnn(random_input())


def drop_connect(module, name):
    module.raw = getattr(module, name)
    delattr(module, name)
    module.register_forward_pre_hook(lambda m, _: setattr(m, name, m.raw * torch.rand_like(m.raw)))


@pytest.mark.parametrize("wrap", [drop_connect, nn.utils.spectral_norm, nn.utils.weight_norm])
@pytest.mark.parametrize("watched", [False, True])
def test_weights_that_a_pre_hook_prepares_are_lstms(wrap, watched):
    rnn, lstm, input = make_rnn(None), nn.LSTM(INPUT_SIZE, HIDDEN_SIZE), random_input(5)
    lstm.load_state_dict(rnn.controller.state_dict())
    if watched:
        rnn.controller.register_forward_hook(nothing)

    def run(module, call):
        torch.manual_seed(1)
        wrap(module, "weight_hh_l0")
        return with_gradients(call(), module)

    expected = run(lstm, lambda: rnn.output(lstm(input)[0]))
    assert_trees_close(run(rnn.controller, lambda: rnn(input)[0]), expected)


def test_other_hooks_beside_a_pre_hook_get_every_step():
    rnn, input = make_rnn("ntm"), random_input().requires_grad_()
    rnn.controller.register_forward_hook(lambda _, __, result: (2 * result[0], result[1]))
    rnn.controller.register_full_backward_pre_hook(lambda _, grads: (3 * grads[0], *grads[1:]))
    expected = with_gradients(rnn(input), rnn)
    rnn.controller.register_forward_pre_hook(nothing)
    assert_trees_equal(with_gradients(rnn(input), rnn), expected)


def test_compiled_with_a_pre_hook():
    rnn, input = make_rnn("ntm"), random_input()
    rnn.controller.register_forward_pre_hook(lambda _, arguments: changed(*arguments))
    torch.compiler.reset()
    assert_trees_close(torch.compile(rnn, fullgraph=True, backend="eager")(input), rnn(input))


def test_trace_calls_the_output_layer_once():
    rnn, input = make_rnn("ntm"), random_input()
    nn.utils.spectral_norm(rnn.output)
    twin = copy.deepcopy(rnn)
    assert_trees_close(rnn.trace(input).output, twin(input)[0])


@pytest.mark.parametrize(
    "register",
    [
        registry.register_module_forward_pre_hook,
        registry.register_module_forward_hook,
        registry.register_module_full_backward_pre_hook,
        registry.register_module_full_backward_hook,
    ],
)
@pytest.mark.parametrize("kind", ["ntm", None])
@pytest.mark.parametrize("pruned", [False, True])
def test_global_hooks_see_every_submodule(register, kind, pruned, monkeypatch):
    monkeypatch.setattr(registry, "_global_is_full_backward_hook", None)
    rnn, input, seen = make_rnn(kind), random_input().requires_grad_(), []
    if pruned:
        prune.identity(rnn.controller, "weight_hh_l0")
    with register(lambda module, *_: seen.append(module)):
        rnn(input)[0].sum().backward()
    counts = {name: seen.count(module) for name, module in rnn.named_children()}
    assert counts == {"controller": 3, "output": 1} | (
        {"memory": 3, "interface": 3} if kind else {}
    )


@torch.no_grad()
def test_global_hook_changes_a_streamed_step():
    rnn = make_rnn("ntm")
    input, state = sequence_inputs(rnn).values()
    expected, _ = rnn.step(input[0], state)
    with registry.register_module_forward_hook(lambda m, _, y: 2 * y if m is rnn.output else None):
        assert_trees_close(rnn.step(input[0], state)[0], 2 * expected)


@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.spectral_norm, prune.identity])
@pytest.mark.parametrize("name", ["controller.weight_ih_l0", "interface.weight", "output.weight"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_weight_left_by_the_last_call_does_not_set_the_dtype(wrap, name, dtype):
    (module, weight), input, results = name.split("."), random_input().to(dtype), []
    for ran_since in (False, True):
        rnn = make_rnn("ntm").eval()
        wrap(getattr(rnn, module), weight)
        rnn.to(dtype)
        if ran_since:
            rnn(input)
        results.append((rnn.initial_state(2), rnn(input)))
    assert_trees_equal(*results)
    assert results[0][1][0].dtype == dtype
