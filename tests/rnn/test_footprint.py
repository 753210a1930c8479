"""Peak memory on the CPU. |M| is the size of one `[B,N,W]` memory."""

import re
from pathlib import Path

import pytest
import torch

from tests.support.models import each_memory, make_memory, make_rnn, random_input
from tests.support.process import call_in_fresh_process
from tritonmem import MemoryAugmentedRNN

STATUS = Path("/proc/self/status")
MIB = 2**20

pytestmark = pytest.mark.skipif(
    not (STATUS.exists() and "VmHWM" in STATUS.read_text()), reason="needs Linux's peak memory"
)


def process_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", STATUS.read_text())[1])


def peak_growth(kind, slots, width, heads, steps, batch, trains, is_hooked=False):
    def run(slots, steps):
        rnn = MemoryAugmentedRNN(
            3, 100, output_size=8, memory=make_memory(kind, slots, width, **heads)
        )
        if is_hooked:
            rnn.controller.register_forward_hook(lambda *_: None)
        with torch.set_grad_enabled(trains):
            output, _ = rnn(random_input(steps, batch))
        if trains:
            output.sum().backward()

    torch.set_num_threads(2)
    run(slots=16, steps=40)  # loads the kernels and starts the threads
    before = process_bytes("VmRSS")
    run(slots, steps)
    return process_bytes("VmHWM") - before


def measure(kind, *sizes):
    # Compiling takes memory too, so the fresh process must find the kernels on disk.
    for controller in "lstm", "own":
        make_rnn(kind, controller=controller)(random_input())[0].sum().backward()
    return call_in_fresh_process(peak_growth, kind, *sizes)


@pytest.mark.parametrize(("kind", "heads"), [("ntm", {"read_heads": 1}), ("lrua", {"heads": 4})])
@pytest.mark.parametrize("is_hooked", [False, True], ids=["scan", "chain"])
def test_training_takes_at_most_eighty_memories(kind, heads, is_hooked):
    one_memory = 2 * 4096 * 64 * 4
    assert measure(kind, 4096, 64, heads, 256, 2, True, is_hooked) <= 80 * one_memory


def test_training_with_65536_slots_fits_in_a_gibibyte():
    heads = {"read_heads": 4, "write_heads": 4}
    assert measure("ntm", 65536, 32, heads, 100, 1, True) <= 1024 * MIB


@each_memory
def test_only_the_output_grows_without_gradients(kind):
    # The input and output take 1.3 MiB. Keeping just each step's h and c would take 24 more.
    assert measure(kind, 64, 8, {}, 4000, 8, False) <= 15 * MIB


@torch.no_grad()
def kept_after_stepping():
    def run(slots):
        rnn = make_rnn(make_memory("ntm", slots, 1))
        for batch in range(1, 17):
            rnn.step(random_input(1, batch)[0], rnn.initial_state(batch))

    run(slots=16)
    before = process_bytes("VmRSS")
    run(slots=2**18)
    return process_bytes("VmRSS") - before


def test_stepping_at_many_batch_sizes_keeps_no_more_than_documented():
    # The threshold keeps gaps in the heap out of the figure.
    assert call_in_fresh_process(kept_after_stepping, MALLOC_MMAP_THRESHOLD_="65536") <= 384 * MIB
