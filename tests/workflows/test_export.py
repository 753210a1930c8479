import io

import pytest
import torch
from torch.export import Dim

from tests.support.bound import assert_trees_close, assert_trees_equal, mix
from tests.support.models import KINDS, each_memory, make_rnn, masked_inputs, random_input

DYNAMIC = {"input": {0: Dim("steps"), 1: Dim("batch")}}

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@each_memory
@pytest.mark.parametrize("strict", [False, True])
def test_saved_program_takes_any_length_and_batch(kind, strict, backend, device, runs_on):
    rnn, file = make_rnn(kind, backend=backend, device=device), io.BytesIO()
    example, input = random_input(4, 2, device), random_input(2, 3, device)
    program = torch.export.export(rnn, (example,), dynamic_shapes=DYNAMIC, strict=strict)
    torch.export.save(program, file)
    with runs_on(backend):
        found = torch.export.load(file).module()(input)
    assert_trees_equal(found, rnn(input))


@each_memory
def test_state_lengths_and_resets_are_inputs(kind, device):
    rnn = make_rnn(kind, device=device)
    inputs = masked_inputs(rnn)
    program = torch.export.export(rnn, (), inputs).module()
    inputs |= {"lengths": torch.tensor([1, 4, 2]), "reset": ~inputs["reset"]}
    assert_trees_equal(program(**inputs), rnn(**inputs))
    with pytest.raises(ValueError, match="lengths: expected 0 to 4, got 5"):
        program(**{**inputs, "lengths": torch.tensor([5, 4, 2])})


def test_a_reset_may_be_laid_out_unlike_the_example(backend, device):
    rnn, input = make_rnn("ntm", backend=backend, device=device), random_input(3, 2, device)
    reset = torch.tensor([[False, True, False], [False, False, False]], device=device).T
    program = torch.export.export(rnn, (input,), {"reset": reset.contiguous()}).module()
    assert_trees_equal(program(input, reset=reset), rnn(input, reset=reset.contiguous()))


@pytest.fixture(params=KINDS)
def rnn(request, device):
    return make_rnn(request.param, device=device)


@pytest.fixture
def decomposed(rnn, device):
    """A program that calls the kernels' own op, with no autograd node around it."""
    program = torch.export.export(rnn, (random_input(4, 2, device),), dynamic_shapes=DYNAMIC)
    return program.run_decompositions().module()


def test_decomposed_program_keeps_its_derivatives(rnn, decomposed, device):
    input = random_input(5, 3, device).requires_grad_()

    def derivatives(model):
        backward = torch.autograd.grad(mix(model(input)), input)
        return backward, torch.func.jvp(lambda x: model(x)[0], (input,), (input,))

    assert_trees_close(derivatives(decomposed), derivatives(rnn))


@torch.no_grad()
def test_decomposed_program_refuses_what_its_kernels_cannot_read(decomposed, device):
    with pytest.raises((TypeError, RuntimeError), match=r"float16|dtype mismatch"):
        decomposed(random_input(device=device).half())
    with pytest.raises((ValueError, AssertionError), match=r"no empty axis|Guard failed"):
        decomposed(random_input(0, device=device))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch 2.16 removed it")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_jit_trace_unrolls_the_reference(rnn, device):
    rnn.requires_grad_(False)
    example, input = random_input(device=device), random_input(device=device)
    traced = torch.jit.trace(lambda x: rnn(x)[0], example, check_trace=False)
    assert_trees_close(traced(input), rnn(input)[0])
