"""No kernel is given a tensor that changed after the call's checks."""

import pytest
import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._pytree import tree_leaves

from tests.support.bound import assert_trees_close, mix
from tests.support.functions import each_function, function_inputs
from tests.support.models import (
    KINDS,
    make_memory,
    make_rnn,
    masked_inputs,
    random_input,
    step_inputs,
)
from tests.support.tensors import lazily_negated, map_floats, to, transposed


def spaced(x):
    return torch.stack([torch.zeros_like(x), x], -1)[..., 1]


def negated_if_float(x):
    return lazily_negated(x) if x.is_floating_point() else x


each_stride = pytest.mark.parametrize("unpack", [transposed, spaced, negated_if_float])
each_change = pytest.mark.parametrize(
    "change",
    [torch.Tensor.half, torch.Tensor.double, lambda x: x[:0]],
    ids=["half", "double", "shape"],
)


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def gradients(subject, inputs, unpack=lambda x: x, parameters=()):
    inputs = map_floats(lambda x: x.detach().requires_grad_(), inputs)
    with saved_tensors_hooks(lambda x: x.detach(), unpack):
        results = subject(**inputs)
    sources = [x for x in tree_leaves(inputs) if x.requires_grad]
    return torch.autograd.grad(mix(results), [*sources, *parameters], materialize_grads=True)


@pytest.mark.parametrize("kind", [*KINDS, None])
@each_stride
def test_model_with_saved_tensors_in_other_strides(kind, unpack, backend, device):
    rnn = make_rnn(kind, backend=backend, device=device)
    inputs, parameters = masked_inputs(rnn), list(rnn.parameters())
    found = gradients(rnn, inputs, unpack, parameters)
    assert_trees_close(found, gradients(rnn, inputs, parameters=parameters))


@pytest.mark.parametrize("kind", KINDS)
@each_stride
def test_memory_with_saved_tensors_in_other_strides(kind, unpack, backend, device):
    memory = make_memory(kind, backend=backend)
    inputs = to(step_inputs(memory), device)
    assert_trees_close(gradients(memory, inputs, unpack), gradients(memory, inputs))


@each_function
@each_stride
def test_function_with_saved_tensors_in_other_strides(function, unpack):
    inputs = function_inputs(function)
    assert_trees_close(gradients(function, inputs, unpack), gradients(function, inputs))


def test_compiled_model_with_saved_tensors_in_other_strides():
    rnn, inputs = make_rnn("lrua"), {"input": random_input(7)}
    assert_trees_close(gradients(compiled(rnn), inputs, spaced), gradients(rnn, inputs))


@each_change
@pytest.mark.parametrize("wrap", [lambda x: x, compiled], ids=["eager", "compiled"])
def test_each_saved_tensor_is_checked(change, wrap):
    memory = make_memory("lrua")
    subject, inputs, saved = wrap(memory), step_inputs(memory), []
    gradients(subject, inputs, lambda x: saved.append(x) or x)
    changeable = [i for i, x in enumerate(saved) if x.numel()]
    assert len(changeable) > 5
    for index in changeable:
        turns = iter(range(len(saved)))

        def unpack(x, index=index, turns=turns):
            return change(x) if next(turns) == index else x

        with pytest.raises((RuntimeError, TypeError, ValueError), match=r"expected|computes in"):
            gradients(subject, inputs, unpack)


@each_function
@each_change
def test_function_refuses_changed_saved_tensors(function, change):
    with pytest.raises(RuntimeError, match="saved for the backward pass: expected"):
        gradients(function, function_inputs(function), change)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
@pytest.mark.parametrize("wrap", [lambda x: x, compiled], ids=["eager", "compiled"])
def test_model_converted_before_its_backward_pass_is_refused(dtype, wrap, backend, device):
    rnn = make_rnn("ntm", backend=backend, device=device)
    loss = wrap(rnn)(random_input(device=device))[0].sum()
    rnn.to(dtype)
    with pytest.raises(RuntimeError, match=f"expected torch.float32 .* got {dtype}"):
        loss.backward()


def test_saved_tensors_on_another_device_are_refused():
    with pytest.raises(RuntimeError, match=r"expected .* on cpu, got .* on meta"):
        gradients(make_rnn("ntm"), {"input": random_input()}, lambda x: x.to("meta"))


def test_gradient_that_a_hook_shrank_in_place_is_refused():
    output, _ = make_rnn("ntm")(random_input())
    output.register_hook(lambda grad: setattr(grad, "data", grad[:1]))
    with pytest.raises(RuntimeError, match=r"an output's gradient: .*\[3, 2, 4\].*\[1, 2, 4\]"):
        output.square().sum().backward()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@torch.no_grad()
def test_exported_program_refuses_each_weight_of_another_size():
    input = random_input()
    program = torch.export.export(make_rnn("ntm"), (input,)).module()
    for parameter in program.parameters():
        whole = parameter.data
        parameter.data = whole[1:]
        with pytest.raises(RuntimeError, match="an input of ntm_scan: expected"):
            program(input)
        parameter.data = whole
