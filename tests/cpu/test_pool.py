"""The recycling of large buffers, which a user must never notice."""

import gc
import io
import sys

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support.models import each_memory, make_memory
from tritonmem import MemoryAugmentedRNN, functional
from tritonmem_kernels.cpu.runtime import pool

SHAPE = (3, pool.SMALLEST_POOLED)


@pytest.fixture(autouse=True)
def kept(monkeypatch):
    monkeypatch.setattr(pool, "_kept", {})
    return pool._kept


def new_empty(shape):
    return pool.allocator(shape, torch.float32, may_be_larger=False)()


def new_buffer(shape):
    return pool.allocator(shape, torch.float32, may_be_larger=True)()


def is_pooled(tensor):
    return any(x.storage is tensor.untyped_storage() for x in pool._kept.values())


@pytest.mark.parametrize(
    "hold", [lambda x: x.detach()[1], torch.Tensor.untyped_storage, torch.from_dlpack]
)
def test_a_buffer_is_reused_only_once_nothing_refers_to_it(hold):
    first = new_empty(SHAPE)
    address, held = first.data_ptr(), hold(first)
    del first
    second = new_empty(SHAPE)
    assert second.data_ptr() != address
    del held
    assert new_empty(SHAPE).data_ptr() == address


@pytest.mark.parametrize(
    "change",
    [torch.Tensor.share_memory_, torch.Tensor.numpy, lambda x: x.untyped_storage().resize_(0)],
)
def test_a_storage_that_a_user_changed_is_not_lent_again(change):
    change(new_empty(SHAPE))
    (changed,) = pool._kept.values()
    assert new_empty(SHAPE).untyped_storage() is not changed.storage


def test_a_buffer_is_contiguous_and_starts_on_a_cache_line():
    buffer = new_buffer(SHAPE)
    assert buffer.shape == SHAPE
    assert buffer.is_contiguous()
    assert buffer.data_ptr() % 64 == 0


def test_a_buffer_serves_a_sequence_of_another_length():
    address = new_buffer((30, 5000)).data_ptr()
    assert new_buffer((40, 5000)).data_ptr() == address


def test_the_pool_is_capped_and_results_that_are_kept_do_not_fill_it(kept, monkeypatch):
    monkeypatch.setattr(pool, "MOST_KEPT", 10 * pool.SMALLEST_POOLED)
    monkeypatch.setattr(pool, "LONGEST_LOAN", 5)
    results = [new_empty(SHAPE) for _ in range(7)]
    assert [is_pooled(x) for x in results] == [False, True, True, False, False, False, True]
    del results
    assert is_pooled(new_empty((5, pool.SMALLEST_POOLED)))
    assert sum(x.size for x in kept.values()) <= pool.MOST_KEPT


def test_freeing_a_result_runs_no_python_that_could_swallow_an_interrupt():
    result, calls = new_empty(SHAPE), []
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    del result
    sys.setprofile(None)
    assert not calls


def large_results(kind):
    """What a model, its backward pass and a function give back, all past the pool's threshold."""
    rnn = MemoryAugmentedRNN(300, 60, memory=make_memory(kind, 1100, 33))
    input, start = torch.randn(120, 2, 300, requires_grad=True), rnn.initial_state(2)
    contents = start.memory.contents.requires_grad_()
    output, state = rnn(input, start)
    grads = torch.autograd.grad(output.sum(), [input, contents, rnn.controller.weight_ih_l0])
    with torch.no_grad():
        streamed = rnn.step(input[0], state)[1].memory.contents
        weights = functional.sharpen(torch.rand(2, 3, 11_000), torch.ones(2, 3))
    return tree_leaves([state.detach().memory.contents, grads, streamed, weights])


@each_memory
@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_results_grow_like_any_tensor(kind):
    for result in large_results(kind):
        before = result.flatten().clone()
        assert len(before) >= pool.SMALLEST_POOLED
        assert result.resize_(2 * len(before))[: len(before)].equal(before)
    for result in large_results(kind):
        assert torch.ones(2**20, out=result).sum() == 2**20


@each_memory
def test_a_saved_result_holds_its_own_numbers_only(kind):
    for result in large_results(kind):
        file = io.BytesIO()
        torch.save(result, file)
        assert file.tell() < result.nbytes + 2000
