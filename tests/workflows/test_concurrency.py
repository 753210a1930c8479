"""Threads, forks and DistributedDataParallel on the CPU."""

import itertools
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
    KINDS,
    each_memory,
    make_memory,
    make_rnn,
    random_input,
    sequence_inputs,
    with_gradients,
)
from tests.support.process import call_in_fresh_process, run_forked, run_python
from tritonmem import MemoryAugmentedRNN
from tritonmem_kernels.cpu.runtime import threads as kernel_threads

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and names Linux's loopback")


def threaded_problem(kind):
    """A model and an input with enough work for several threads."""
    return make_rnn(make_memory(kind, 1024, 16)), random_input(20, 6)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@each_memory
@pytest.mark.parametrize("threads", [1, 2])
def test_two_python_threads_share_a_model(kind, threads, set_threads):
    set_threads(threads)
    rnn, _ = threaded_problem(kind)
    inputs = [random_input(steps, 6) for steps in range(10, 26)]

    def train(input):
        return with_gradients(rnn(input), rnn)

    with ThreadPoolExecutor(2) as pool:
        assert_trees_close(list(pool.map(train, inputs)), list(map(train, inputs)))


@each_memory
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


@each_memory
def test_thread_count_changes_no_output(kind, set_threads):
    (rnn, input), results = threaded_problem(kind), []
    for threads in (1, 3):
        set_threads(threads)
        results.append(rnn(input))
    assert_trees_equal(*results)


@each_memory
def test_rows_shared_unevenly_among_threads(kind, set_threads):
    set_threads(3)
    rnn = MemoryAugmentedRNN(INPUT_SIZE, 130, memory=make_memory(kind, 300, 33))
    inputs = {**sequence_inputs(rnn, steps=9, batch=23), "lengths": torch.arange(23) % 10}
    assert_matches_reference(rnn, inputs, "numba", torch.device("cpu"))


def fork_after_threads():
    problems, counts = [threaded_problem(kind) for kind in KINDS], []

    def train():
        return [with_gradients(rnn(input), rnn) for rnn, input in problems]

    for threads in (1, 3, 2):
        torch.set_num_threads(threads)
        expected = train()
        counts.append(torch.get_num_threads())
    numba.threading_layer()  # raises unless kernels did run on several threads
    run_forked(lambda: assert_trees_close(train(), expected))
    return counts


@on_linux
def test_thread_count_is_kept_and_a_forked_worker_runs():
    # In a fresh process, as it is Numba's first threaded call that sets the count.
    assert call_in_fresh_process(fork_after_threads, CUDA_VISIBLE_DEVICES="") == [1, 3, 2]


@on_linux
def test_a_child_forked_before_the_first_import_runs():
    """It keeps torch's thread count, and the input is too small for torch's own threads."""
    code = """
import os, signal, torch
torch.set_num_threads(2)
weights = torch.rand(2, 1, 15_000)
torch.ones(10**6).exp()  # starts OpenMP's threads, which no fork survives
if not os.fork():
    signal.alarm(120)
    from tritonmem.functional import sharpen
    print(round(sharpen(weights, torch.ones(2, 1)).sum().item()), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(code, CUDA_VISIBLE_DEVICES="") == "2\n"


def test_an_interrupt_at_any_point_leaves_the_threads_usable(set_threads):
    set_threads(2)
    rnn, input = threaded_problem("ntm")
    expected, interrupts = rnn(input), 0

    def interrupt_at(point):
        """Python looks for signals on entering a function, and after a call into C."""
        events = itertools.count()

        def profile(frame, event, _):
            inside = frame.f_code is kernel_threads.run_stages.__code__
            if inside and event in ("call", "c_return") and next(events) == point:
                raise KeyboardInterrupt

        sys.setprofile(profile)

    for point in range(4):
        try:
            interrupt_at(point)
            rnn(input)
        except KeyboardInterrupt:
            interrupts += 1
        finally:
            sys.setprofile(None)
        assert not kernel_threads._pool.locked()
    assert interrupts > 1
    assert_trees_equal(rnn(input), expected)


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

    run_forked(lambda: work(0), lambda: work(1))


@on_linux
def test_distributed_data_parallel_gives_the_gradients_of_one_process(tmp_path):
    rendezvous = str(tmp_path / "rendezvous")
    options = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    call_in_fresh_process(train_on_two_processes, rendezvous, **options)
