"""A memory of the user's own, and a subclass of a built-in one."""

import dataclasses

import pytest
import torch
from torch import nn

import tritonmem
from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.errors import refuses
from tests.support.models import (
    each_controller,
    each_memory,
    make_memory,
    make_rnn,
    random_input,
    with_gradients,
)
from tritonmem import functional

RESET = torch.tensor([[0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 1, 0]]).bool()
LENGTHS = [4, 3, 0]


class Ring(tritonmem.Memory):
    """Writes to its slots in turn, and reads by content. Its start is learned."""

    def __init__(self):
        super().__init__(interface_size=7, read_shape=(1, 3))
        self.start = nn.Parameter(torch.randn(4, 3))

    def initial_state(self, batch_size, device=None, dtype=None, cursor=0):
        return {
            "contents": self.start.expand(batch_size, -1, -1),
            "cursor": torch.full((batch_size,), cursor, device=device),
            "read_weights": torch.zeros(batch_size, 1, 4, device=device, dtype=dtype),
        }

    def forward(self, interface, state):
        key, value, strength = interface[:, None].split([3, 3, 1], 2)
        slot = nn.functional.one_hot(state["cursor"] % 4, 4)[:, None].to(value.dtype)
        contents = functional.erase_add(state["contents"], slot, torch.ones_like(value), value)
        weights = functional.content_weights(key, contents, strength[..., 0].exp())
        new = {"contents": contents, "cursor": state["cursor"] + 1, "read_weights": weights}
        return weights @ contents, new


class Sum(tritonmem.Memory):
    """It has no parameters, and a bare tensor for its state."""

    def __init__(self):
        super().__init__(interface_size=2, read_shape=(2, 1))

    def initial_state(self, batch_size, device=None, dtype=None):
        return torch.zeros(batch_size, 2, 1, device=device, dtype=dtype)

    def forward(self, interface, state):
        self.seen = interface.dtype, state.dtype
        state = state + interface[..., None]
        return state, state


def test_a_step_is_the_controller_then_the_memory_then_the_output():
    rnn, input = make_rnn(Ring()), random_input()
    start, outputs = rnn.initial_state(2), []
    layers, reads, stored = start.controller, start.reads, start.memory
    for x in input:
        hidden, layers = rnn.controller(torch.cat([x, reads[:, 0]], 1), layers)
        reads, stored = rnn.memory(rnn.interface(hidden), stored)
        outputs.append(rnn.output(torch.cat([hidden, reads[:, 0]], 1)))
    expected = torch.stack(outputs), tritonmem.RNNState(layers, reads, stored)
    assert_trees_close(with_gradients(rnn(input), rnn), with_gradients(expected, rnn))


@each_controller
def test_lengths_and_resets_cut_rows_into_episodes(options):
    rnn, input = make_rnn(Ring(), **options), random_input(4, 3)
    output, state = rnn(input, lengths=LENGTHS, reset=RESET)
    assert state.memory["cursor"].tolist() == [2, 2, 0]
    found = output[2:, 0], output[1:3, 1]
    expected = rnn(input[2:, 0])[0], rnn(input[1:3, 1])[0]
    assert_trees_close(with_gradients(found, rnn), with_gradients(expected, rnn))
    assert not output[3:, 1].any()


@pytest.mark.parametrize("inplace", [False, True])
@torch.no_grad()
def test_steps_equal_a_call(inplace):
    rnn, input, state = make_rnn(Ring()), random_input(4, 3), None
    for x, reset in zip(input, RESET, strict=True):
        output, state = rnn.step(x, state, reset=reset, inplace=inplace)
    expected, final = rnn(input, reset=RESET)
    assert_trees_close((output, state), (expected[-1], final))


def test_compiles_whole():
    torch.compiler.reset()
    rnn, input, masks = make_rnn(Ring()), random_input(4, 3), {"lengths": LENGTHS, "reset": RESET}
    found = torch.compile(rnn, fullgraph=True, backend="aot_eager")(
        input, rnn.initial_state(3), **masks
    )
    assert_trees_close(with_gradients(found, rnn), with_gradients(rnn(input, **masks), rnn))


def test_trace_reports_the_weights_that_the_state_has():
    rnn, input = make_rnn(Ring()), random_input()
    trace = rnn.trace(input)
    assert trace.read_weights[1].equal(rnn(input[:2])[1].memory["read_weights"])
    assert trace.write_weights.shape == (3, 2, 0, 0)
    assert rnn.trace(input[:0]).read_weights.shape == (0, 2, 1, 4)
    assert make_rnn(Sum()).trace(input).read_weights.shape == (3, 2, 0, 0)


def test_options_go_to_the_memorys_initial_state():
    assert make_rnn(Ring()).initial_state(2, cursor=3).memory["cursor"].tolist() == [3, 3]
    with refuses(TypeError, "options", "none without a memory", "cursor"):
        make_rnn(None).initial_state(2, cursor=3)


def test_the_initial_bias_is_zero_unless_the_memory_has_one():
    class Biased(Sum):
        def initial_bias(self):
            return torch.tensor([1.0, 2.0])

    assert not make_rnn(Sum()).interface.bias.any()
    assert make_rnn(Biased()).interface.bias.tolist() == [1, 2]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_dtypes(dtype):
    wide = torch.promote_types(dtype, torch.float32)
    plain, learned = make_rnn(Sum(), dtype=dtype), make_rnn(Ring(), dtype=dtype)
    for rnn in plain, learned:
        input = random_input(4, 3).to(dtype)
        output, state = rnn(input, rnn(input)[1], reset=RESET)
        assert (output.dtype, state.reads.dtype) == (dtype, wide)
    assert plain.memory.seen == (wide, wide)
    assert learned.memory.start.dtype == state.memory["read_weights"].dtype == dtype


def test_autocast_leaves_the_memory_in_float32():
    with torch.autocast("cpu"):
        output, state = make_rnn(Ring())(random_input())
    assert (output.dtype, state.memory["contents"].dtype) == (torch.bfloat16, torch.float32)


def learned_start(kind):
    memory = make_memory(kind)

    class Learned(type(memory)):
        def initial_state(self, batch_size, device=None, dtype=None):
            state = super().initial_state(batch_size, device, dtype)
            return dataclasses.replace(state, contents=self.start.expand(batch_size, -1, -1))

    memory.__class__, memory.start = Learned, nn.Parameter(torch.randn(7, 3))
    return memory


@each_memory
def test_a_learned_start_keeps_the_scan_and_holds_after_a_reset(kind, runs_on):
    rnn, input = make_rnn(learned_start(kind)), random_input(4, 3)
    with runs_on("numba") as calls:
        expected = with_gradients(rnn(input[2:, :1], lengths=[2])[0], rnn.memory)
    assert calls == ["forward", "backward"]
    assert expected[1][0].any()
    assert_trees_close(with_gradients(rnn(input, reset=RESET)[0][2:, :1], rnn.memory), expected)


@each_memory
def test_a_learned_start_holds_in_the_memory_alone(kind):
    memory = learned_start(kind)
    interface = torch.randn(2, memory.interface_size)
    expected = memory(interface, memory.initial_state(2))
    assert_trees_equal(memory(interface), expected)
    found = memory(interface, expected[1].detach(), reset=torch.ones(2).bool())
    assert_trees_close(with_gradients(found, memory), with_gradients(expected, memory))


@each_memory
def test_a_learned_start_in_half_precision_is_widened(kind):
    rnn = make_rnn(learned_start(kind), dtype=torch.bfloat16)
    _, state = rnn(random_input(4, 3).bfloat16(), rnn.initial_state(3), reset=RESET)
    assert state.memory.contents.dtype == torch.float32


def broken(**methods):
    return type("Broken", (Sum,), methods)()


@pytest.mark.parametrize(
    ("forward", "error", "name", "expected", "got"),
    [
        (lambda _, x, state: state, TypeError, "memory.forward", "(reads, state)", "Tensor"),
        (lambda _, x, state: (x, state, x), TypeError, "memory.forward", "(reads, state)", "of 3"),
        (
            lambda _, x, state: (x, state),
            ValueError,
            "memory.forward's reads",
            "[2, 2, 1]",
            "[2, 2]",
        ),
        (
            lambda _, x, state: (state, x),
            ValueError,
            "memory.forward's state",
            "[2, 2, 1]",
            "[2, 2]",
        ),
    ],
)
def test_a_wrong_result_is_refused(forward, error, name, expected, got):
    with refuses(error, name, expected, got):
        make_rnn(broken(forward=forward))(random_input(), lengths=[3, 1])


def test_a_wrong_initial_state_or_bias_is_refused():
    with refuses(ValueError, "memory.initial_state(3)", "the batch first", "[2, 3]"):
        make_rnn(broken(initial_state=lambda _, n, *a: torch.zeros(2, n)))(random_input(1, 3))
    with refuses(ValueError, "memory.initial_bias()", "[2]", "[3]"):
        make_rnn(broken(initial_bias=lambda _: torch.zeros(3)))


@pytest.mark.parametrize("method", ["initial_state", "forward"])
def test_a_missing_method_is_named(method):
    with pytest.raises(NotImplementedError, match=rf"Broken: expected a method {method}\("):
        make_rnn(broken(**{method: getattr(tritonmem.Memory, method)}))(random_input())


def test_a_wrong_constructor_is_refused():
    with pytest.raises(TypeError, match=r"Broken.__init__: expected .*interface_size, read_shape"):
        make_rnn(broken(__init__=nn.Module.__init__))
    with refuses(TypeError, "read_shape", "(heads, width)", "3"):
        tritonmem.Memory(2, 3)
    with refuses(ValueError, "memory", "tritonmem.Memory", "Linear"):
        make_rnn(nn.Linear(2, 2))


def test_a_given_state_is_checked():
    rnn = make_rnn(Sum())
    state = dataclasses.replace(rnn.initial_state(2), memory=torch.zeros(1, 2, 1))
    with refuses(ValueError, "state.memory", "[2, ·, ·]", "[1, 2, 1]"):
        rnn(random_input(), state)


def test_a_dictionary_goes_by_its_keys_in_any_order():
    class Reversed(Ring):
        def forward(self, interface, state):
            reads, state = super().forward(interface, state)
            return reads, dict(reversed(state.items()))

    rnn, plain, input = make_rnn(Reversed()), make_rnn(Ring()), random_input(4, 3)
    plain.load_state_dict(rnn.state_dict())
    found, expected = (x(input, x(input)[1], lengths=LENGTHS, reset=RESET) for x in (rnn, plain))
    assert_trees_equal(found, expected)


def test_a_state_that_changes_its_layout_or_loses_its_batch_is_refused():
    with refuses(ValueError, "memory.forward's state", "the batch first", "[]"):
        make_rnn(broken(forward=lambda _, x, state: (state, state.sum())))(random_input(1))
    start = {"initial_state": lambda _, n, *a: (torch.zeros(n, 2, 1),)}
    rnn = make_rnn(broken(forward=lambda _, x, state: (state[0], [*state]), **start))
    with refuses(ValueError, "memory.forward's state", "([2, 2, 1],)", "[[2, 2, 1]]"):
        rnn(random_input(), lengths=[3, 1])


def test_a_built_in_memory_refuses_a_state_with_more_fields():
    aged = dataclasses.make_dataclass("Aged", ["age"], bases=(tritonmem.NTMState,), frozen=True)
    memory = make_memory("ntm")
    state = aged(**vars(memory.initial_state(2)), age=torch.zeros(2))
    with refuses(TypeError, "state", "only the fields", "age"):
        memory(torch.zeros(2, memory.interface_size), state)
