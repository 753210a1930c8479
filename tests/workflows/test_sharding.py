"""`fully_shard` over two processes on the CPU, against the same model in one."""

import copy
import sys

import pytest
import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method
from torch.utils._pytree import tree_leaves

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.models import KINDS, make_rnn, random_input
from tests.support.process import call_in_fresh_process, run_forked
from tests.support.tensors import to

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and names Linux's loopback")

PARTS = [[""], ["controller"], ["controller", ""], ["controller", "interface", "output", ""]]


def sharded(rnn, parts, mesh, **options):
    rnn = copy.deepcopy(rnn)
    for name in parts:
        fully_shard(rnn.get_submodule(name), mesh=mesh, **options)
    return rnn


def gathered(x):
    return x.full_tensor() if hasattr(x, "full_tensor") else x


def train(rnn, input):
    state, outputs = rnn.initial_state(3), []
    assert {type(x) for x in tree_leaves(state)} == {torch.Tensor}
    for _ in range(2):
        output, state = rnn(input, state.detach(), lengths=[4, 2, 0])
        output.square().sum().backward()
        outputs.append(output)
    return outputs, [gathered(x.grad) for x in rnn.parameters()]


def check_training(mesh):
    for kind in KINDS:
        rnn, input = make_rnn(kind), random_input(4, 3)
        expected = train(copy.deepcopy(rnn), input)
        for parts in PARTS:
            assert_trees_close(train(sharded(rnn, parts, mesh), input), expected)


def check_bfloat16(mesh):
    rnn, input = make_rnn("ntm"), random_input(4, 3)
    expected = train(copy.deepcopy(rnn), input)
    policy = MixedPrecisionPolicy(torch.bfloat16)
    for parts in PARTS:
        found = train(sharded(rnn, parts, mesh, mp_policy=policy), input)
        for one, other in zip(tree_leaves(found), tree_leaves(expected), strict=True):
            assert (one - other).abs().max() < 0.05 * other.abs().max()

    policy = MixedPrecisionPolicy(torch.bfloat16, cast_forward_inputs=False)
    model, input = sharded(rnn, [""], mesh, mp_policy=policy), to(input, torch.bfloat16)
    assert_trees_equal(train(model, input)[0], train(rnn.bfloat16(), input)[0])


class Cell(torch.nn.GRUCell):
    def initial_state(self, batch_size):
        return self.weight_hh.new_zeros(batch_size, self.hidden_size)

    def forward(self, input, state):
        return (super().forward(input, state),) * 2


def check_own_controller_and_step(mesh):
    rnn, input = make_rnn("ntm", controller=Cell(9, 5)), random_input(4, 3)
    expected = train(copy.deepcopy(rnn), input)
    for parts in PARTS:
        assert_trees_close(train(sharded(rnn, parts, mesh), input), expected)

    model = sharded(make_rnn("ntm"), ["controller", ""], mesh)
    register_fsdp_forward_method(model, "step")
    with torch.no_grad():
        found = model.step(input[0], model.initial_state(3))
    assert_trees_close(found, make_rnn("ntm").step(input[0]))


def check_initialising_from_meta(mesh):
    rnn = sharded(make_rnn("lrua", device="meta"), [""], mesh).to_empty(device="cpu")
    for reset in (rnn.interface.reset_parameters, rnn.reset_parameters):
        rnn.interface.bias.detach().fill_(torch.nan)
        reset()
        assert rnn.interface.bias.full_tensor().equal(rnn.memory.initial_bias())


def on_two_processes(rendezvous):
    def work(rank):
        distributed.init_process_group("gloo", f"file://{rendezvous}", world_size=2, rank=rank)
        mesh = init_device_mesh("cpu", (2,))
        check_training(mesh)
        check_bfloat16(mesh)
        check_own_controller_and_step(mesh)
        check_initialising_from_meta(mesh)
        distributed.destroy_process_group()

    for kind in KINDS:  # or both ranks would compile the kernels
        train(make_rnn(kind), random_input(4, 3))
    run_forked(lambda: work(0), lambda: work(1))


def test_sharded_models_train_as_one_does(tmp_path):
    options = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    call_in_fresh_process(on_two_processes, str(tmp_path / "rendezvous"), **options)
