import pytest
import torch
import torch._inductor.config
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.nn.utils.rnn import pack_padded_sequence

from tests.support.bound import assert_trees_close
from tests.support.errors import refuses
from tests.support.models import (
    any_memory,
    each_memory,
    make_memory,
    make_rnn,
    masked_inputs,
    random_input,
    sequence_inputs,
    step_inputs,
    with_gradients,
)
from tests.support.process import call_in_fresh_process
from tests.support.tensors import to


@pytest.fixture(autouse=True)
def _nothing_compiled_yet():
    torch.compiler.reset()


def compile_whole(function, graphs=None, **options):
    """`graphs` collects the number of nodes in each forward graph."""

    def note(graph, example_inputs):
        if graphs is not None:
            graphs.append(len(graph.graph.nodes))
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=note, bw_compiler=lambda graph, _: make_boxed_func(graph))
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def assert_same_training_step(compiled, rnn, inputs):
    found = with_gradients(compiled(**inputs), rnn)
    assert_trees_close(found, with_gradients(rnn(**inputs), rnn))


@any_memory
def test_with_a_state_lengths_and_resets(kind, backend, device, runs_on):
    rnn = make_rnn(kind, backend=backend, device=device)
    with runs_on(backend):
        assert_same_training_step(compile_whole(rnn), rnn, masked_inputs(rnn))


@each_memory
# Inductor's cache does not notice a change to the shapes that an op keeps for its backward pass.
@torch._inductor.config.patch(fx_graph_cache=False)
def test_inductor(kind, device):
    rnn = make_rnn(kind, batch_first=True, device=device)
    compiled = torch.compile(rnn, fullgraph=True, dynamic=True)
    for steps in (7, 12):
        assert_same_training_step(compiled, rnn, {"input": random_input(2, steps, device)})


@each_memory
def test_graph_does_not_grow_with_the_sequence(kind, device):
    graphs = []
    compiled = compile_whole(make_rnn(kind, device=device), graphs, dynamic=False)
    for steps in (3, 50):
        compiled(random_input(steps, device=device))
    assert graphs[0] == graphs[1]


@each_memory
@pytest.mark.parametrize("trains", [True, False], ids=["training", "inference"])
def test_new_lengths_and_batch_sizes_do_not_recompile(kind, trains, device):
    rnn, graphs = make_rnn(kind, device=device), []
    compiled = compile_whole(rnn, graphs, dynamic=True)
    for steps, batch in [(11, 6), (7, 2), (16, 9), (17, 4), (150, 3)]:
        inputs = {**sequence_inputs(rnn, steps, batch), "lengths": torch.randint(steps, (batch,))}
        with torch.set_grad_enabled(trains):
            assert_trees_close(compiled(**inputs), rnn(**inputs))
    assert len(graphs) == 1


def compile_before_any_call():
    rnn = make_rnn("ntm")
    assert_same_training_step(compile_whole(rnn), rnn, {"input": random_input()})
    return "equal"


def test_kernels_may_first_be_loaded_while_tracing():
    assert call_in_fresh_process(compile_before_any_call) == "equal"


def test_lengths_are_still_checked(device):
    compiled = compile_whole(make_rnn("ntm", device=device))
    with refuses(ValueError, "lengths", "0 to 3", "4"):
        compiled(random_input(device=device), lengths=torch.tensor([4, 1]))


@each_memory
def test_step_with_dropout_under_autocast(kind, device):
    rnn = make_rnn(kind, num_layers=2, dropout=0.5, device=device)
    input, results = random_input(device=device)[0], []
    for step in (compile_whole(rnn.step), rnn.step):
        torch.manual_seed(1)
        with torch.autocast(device.type, torch.bfloat16):
            results.append(step(input))
    assert_trees_close(*results)


@each_memory
def test_own_controller(kind, device):
    rnn = make_rnn(kind, controller="own", device=device)
    inputs = {**sequence_inputs(rnn, steps=2), "lengths": torch.tensor([2, 1])}
    assert_same_training_step(compile_whole(rnn), rnn, inputs)


def test_packed_sequence_with_graph_breaks(device):
    rnn = make_rnn("ntm", device=device)
    packed = pack_padded_sequence(random_input(device=device), [2, 3], enforce_sorted=False)
    output, state = torch.compile(rnn, backend="aot_eager")(packed)
    expected, expected_state = rnn(packed)
    assert_trees_close((output.data, state), (expected.data, expected_state))


@each_memory
def test_memory_alone(kind, device):
    memory = make_memory(kind)
    inputs = to(step_inputs(memory), device)
    assert_trees_close(compile_whole(memory)(**inputs), memory(**inputs))


def test_transform_inside_a_compiled_function(device):
    rnn, input = make_rnn("ntm", device=device), random_input(1, 1, device)
    gradient = torch.func.grad(lambda x: rnn(x)[0].sum())
    assert_trees_close(compile_whole(gradient)(input), gradient(input))
