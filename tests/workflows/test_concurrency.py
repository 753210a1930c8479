"""Threads, forks and DistributedDataParallel on the CPU."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from tests.support.bound import assert_matches_reference, assert_trees_close, assert_trees_equal
from tests.support.models import (
    INPUT_SIZE,
    both_memories,
    make_memory,
    make_rnn,
    random_input,
    sequence_inputs,
    with_gradients,
)
from tests.support.process import call_in_fresh_process
from tritonmem import MemoryAugmentedRNN

KINDS = ("ntm", "lrua")

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and names Linux's loopback")


def threaded_problem(kind):
    """A model and an input with enough work for several threads."""
    return make_rnn(make_memory(kind, 1024, 16)), random_input(20, 6)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@both_memories
@pytest.mark.parametrize("threads", [1, 2])
def test_two_python_threads_share_a_model(kind, threads, set_threads):
    set_threads(threads)
    rnn, _ = threaded_problem(kind)
    inputs = [random_input(steps, 6) for steps in range(10, 26)]

    def train(input):
        return with_gradients(rnn(input), rnn)

    with ThreadPoolExecutor(2) as pool:
        assert_trees_close(list(pool.map(train, inputs)), list(map(train, inputs)))


@both_memories
def test_two_python_threads_stream_through_one_model(kind):
    rnn, _ = threaded_problem(kind)
    inputs = [random_input(200, 2) for _ in range(2)]

    @torch.no_grad()
    def stream(input):
        state = None
        for x in input:
            _, state = rnn.step(x, state)
        return state

    with ThreadPoolExecutor(2) as pool:
        assert_trees_equal(list(pool.map(stream, inputs)), list(map(stream, inputs)))


@both_memories
def test_thread_count_changes_no_output(kind, set_threads):
    (rnn, input), results = threaded_problem(kind), []
    for threads in (1, 3):
        set_threads(threads)
        results.append(rnn(input))
    assert_trees_equal(*results)


@both_memories
def test_rows_shared_unevenly_among_threads(kind, set_threads):
    set_threads(3)
    rnn = MemoryAugmentedRNN(INPUT_SIZE, 130, memory=make_memory(kind, 300, 33))
    inputs = {**sequence_inputs(rnn, steps=9, batch=23), "lengths": torch.arange(23) % 10}
    assert_matches_reference(rnn, inputs, "numba", torch.device("cpu"))


def run_forked(*jobs):
    """Run each job in a forked process at one torch thread, and return the exit codes."""

    def work(job):
        torch.set_num_threads(1)
        job()

    processes = [multiprocessing.get_context("fork").Process(target=work, args=[x]) for x in jobs]
    for process in processes:
        process.daemon = True
        process.start()
    for process in processes:
        process.join(300)
    return [process.exitcode for process in processes]


def fork_after_threads():
    problems, counts = [threaded_problem(kind) for kind in KINDS], []

    def train():
        return [with_gradients(rnn(input), rnn) for rnn, input in problems]

    for threads in (1, 3, 2):
        torch.set_num_threads(threads)
        expected = train()
        counts.append(torch.get_num_threads())
    numba.threading_layer()  # raises unless kernels did run on several threads
    return counts, run_forked(lambda: assert_trees_close(train(), expected))


@on_linux
def test_thread_count_is_kept_and_a_forked_worker_runs():
    # In a fresh process, as it is Numba's first threaded call that sets the count.
    assert call_in_fresh_process(fork_after_threads, CUDA_VISIBLE_DEVICES="") == [[1, 3, 2], [0]]


def train_on_two_processes(rendezvous):
    models, input = [make_rnn(kind) for kind in KINDS], random_input(4, 4)
    lengths = torch.tensor([4, 1, 0, 3])

    def gradients(model, rows, scale):
        for _ in range(2):  # a parameter left without a gradient shows in the second step
            model.zero_grad()
            (scale * model(input[:, rows], lengths=lengths[rows])[0].square().sum()).backward()
        return [x.grad.clone() for x in model.parameters()]

    expected = [gradients(rnn, slice(None), scale=0.5) for rnn in models]

    def work(rank):
        distributed.init_process_group("gloo", f"file://{rendezvous}", world_size=2, rank=rank)
        rows = slice(2 * rank, 2 * rank + 2)
        found = [gradients(DistributedDataParallel(rnn), rows, scale=1) for rnn in models]
        distributed.destroy_process_group()
        assert_trees_close(found, expected)

    return run_forked(lambda: work(0), lambda: work(1))


@on_linux
def test_distributed_data_parallel_gives_the_gradients_of_one_process(tmp_path):
    rendezvous = str(tmp_path / "rendezvous")
    options = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    assert call_in_fresh_process(train_on_two_processes, rendezvous, **options) == [0, 0]
