"""What a new `MemoryAugmentedRNN` holds."""

import copy

import pytest
import torch
from torch import nn

from tests.support.bound import assert_trees_equal
from tests.support.models import any_memory, each_memory, make_rnn, random_input
from tritonmem import LRUAMemory, MemoryAugmentedRNN, NTMMemory


def shapes(module):
    return {name: tuple(x.shape) for name, x in module.state_dict().items()}


def test_defaults_and_parameter_names():
    rnn = MemoryAugmentedRNN(9, 100)
    assert repr(rnn.memory) == repr(NTMMemory())
    assert shapes(rnn) == {
        **{f"controller.{name}": shape for name, shape in shapes(nn.LSTM(9 + 20, 100)).items()},
        "interface.weight": (92, 100),
        "interface.bias": (92,),
        "output.weight": (100, 100 + 20),
        "output.bias": (100,),
    }


def test_memory_by_name_sets_the_interface_bias():
    rnn = MemoryAugmentedRNN(9, 100, memory="lrua")
    assert repr(rnn.memory) == repr(LRUAMemory())
    assert rnn.interface.bias.equal(rnn.memory.initial_bias())


def test_attributes_that_code_for_lstm_reads():
    options = {"num_layers": 2, "dropout": 0.5, "batch_first": True}
    rnn, lstm = MemoryAugmentedRNN(9, 100, **options), nn.LSTM(9, 100, **options)
    rnn.flatten_parameters()
    for name in ("input_size", "hidden_size", *options):
        assert getattr(rnn, name) == getattr(lstm, name)


def test_controller_starts_as_torchs_does():
    torch.manual_seed(0)
    lstm = nn.LSTM(3, 5, num_layers=2)
    assert_trees_equal(make_rnn(None, num_layers=2).controller.state_dict(), lstm.state_dict())


@pytest.mark.parametrize(
    ("controller", "count"), [("lstm", 2), ("gru", 1), ("rnn", 1), ("feedforward", 0)]
)
def test_initial_controller_state_is_a_tuple_of_zeros_per_layer(controller, count):
    state = make_rnn("ntm", controller=controller, num_layers=2).initial_state(4)
    assert not isinstance(state, tuple)
    assert [len(layer) for layer in state.controller] == [count, count]
    assert_trees_equal(state.controller, ((torch.zeros(4, 5),) * count,) * 2)
    assert_trees_equal(state.reads, torch.zeros(4, 2, 3))


@any_memory
def test_no_state_means_the_initial_state(kind, any_backend, device):
    rnn, input = make_rnn(kind, backend=any_backend, device=device), random_input(device=device)
    assert_trees_equal(rnn(input), rnn(input, rnn.initial_state(2)))


@each_memory
def test_reset_parameters_draws_the_same_as_the_constructor(kind):
    rnn = make_rnn(kind)
    for parameter in rnn.parameters():
        nn.init.constant_(parameter, torch.nan)
    torch.manual_seed(0)
    rnn.reset_parameters()
    assert_trees_equal(rnn.state_dict(), make_rnn(kind).state_dict())


def test_no_two_gradients_share_storage():
    """Both biases of a layer get the same values, and clipping scales each in place."""
    rnn = make_rnn("ntm")
    gradients = torch.autograd.grad(rnn(random_input())[0].sum(), list(rnn.parameters()))
    assert len({x.data_ptr() for x in gradients}) == len(gradients)


@each_memory
@pytest.mark.parametrize("duplicate", [lambda x: x, copy.deepcopy], ids=["new", "copy"])
def test_initialising_module_by_module_from_the_meta_device(kind, duplicate):
    with torch.device("meta"):
        rnn = duplicate(make_rnn(kind))
    torch.manual_seed(0)
    for module in rnn.modules():
        if list(module.parameters(recurse=False)):
            module.to_empty(device="cpu", recurse=False).reset_parameters()
    assert_trees_equal(rnn.state_dict(), make_rnn(kind).state_dict())
    assert rnn.interface.bias.equal(rnn.memory.initial_bias())
