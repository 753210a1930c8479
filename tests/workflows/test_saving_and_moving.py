import copy
import pickle

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.models import OUTPUT_SIZE, each_memory, make_memory, make_rnn, random_input


@each_memory
@pytest.mark.parametrize("slots", [7, 4096])
def test_state_dict_loads_whatever_the_slots(kind, slots, tmp_path):
    trained, input = make_rnn(kind), random_input()
    trained.reset_parameters()
    torch.save(trained.state_dict(), tmp_path / "model.pt")
    loaded = make_rnn(make_memory(kind, slots))
    loaded.load_state_dict(torch.load(tmp_path / "model.pt"))
    trained.memory = make_memory(kind, slots)
    output, state = loaded(input)
    assert state.memory.contents.shape[1] == slots
    assert_trees_equal(output, trained(input)[0])


@each_memory
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)
def test_duplicate_of_a_model_that_has_run_is_independent(kind, duplicate, device):
    rnn, input = make_rnn(kind, device=device), random_input(device=device)
    expected = rnn(input)
    twin = duplicate(rnn)
    rnn.reset_parameters()
    assert_trees_equal(twin(input), expected)
    assert not rnn(input)[0].equal(expected[0])


@each_memory
def test_to_a_device_and_dtype_and_back(kind, device):
    rnn, input = make_rnn(kind), random_input()
    expected, _ = rnn(input)
    output, state = rnn.to(device, torch.float64)(input.to(device, torch.float64))
    for x in tree_leaves((output, state, rnn.initial_state(1))):
        assert (x.dtype, x.device.type) == (torch.float64, device.type)
    assert_trees_close(output.to("cpu", torch.float32), expected)
    assert_trees_equal(rnn.float().cpu()(input)[0], expected)


@each_memory
def test_building_on_the_meta_device(kind, device):
    with torch.device("meta"):
        by_default = make_rnn(kind)
    expected, input = make_rnn(kind, device=device), random_input(device=device)
    by_default.load_state_dict(expected.state_dict(), assign=True)
    by_argument = make_rnn(kind, device="meta").to_empty(device=device)
    torch.manual_seed(0)
    by_argument.reset_parameters()
    assert_trees_equal(by_default(input), expected(input))
    assert_trees_equal(by_argument(input), expected(input))


@each_memory
def test_running_on_the_meta_device_gives_shapes(kind):
    output, state = make_rnn(kind, device="meta")(random_input(device="meta"), lengths=[3, 1])
    assert output.shape == (3, 2, OUTPUT_SIZE)
    assert all(x.is_meta for x in tree_leaves(state))
