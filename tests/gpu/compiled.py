"""Measurements under the stand-in driver, for a process in which Triton does not interpret."""

import copy
import re
import weakref
from unittest import mock

import torch
import triton
import triton.language as tl
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime.jit import JITFunction

from tests.gpu import stand_in
from tests.gpu.workloads import MEMORIES, model, run_controllers, run_functions, train
from tests.support.models import make_rnn, random_input
from tritonmem_kernels.gpu.runtime import launch

# Tensor cores would round to TF32, and atomics would add in any order.
FORBIDDEN_INSTRUCTIONS = re.compile(r"\b(H\w*MMA|ATOM\w*|REDG?)\.")


class TorchWork(TorchDispatchMode):
    """Counts torch's own kernels and its live bytes, inside tritonmem's ops too."""

    def __init__(self):
        super().__init__()
        self.launches, self.live_bytes, self.peak_bytes = [], 0, 0
        self.storages = weakref.WeakSet()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.namespace == "tritonmem":
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        self.storages.update(storages_in((args, kwargs)))
        results = op(*args, **kwargs)
        if not (op.is_view or "empty" in op.name() or op.namespace == "prim"):
            self.launches.append(op.name())
        for storage in storages_in(results):
            if storage not in self.storages:
                self.storages.add(storage)
                self.grow(storage.nbytes())
                weakref.finalize(storage, self.grow, -storage.nbytes())
        return results

    def grow(self, size):
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)


def storages_in(tree):
    return [x.untyped_storage() for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def compile_everything(target, thorough):
    """The kernels compiled, the most shared memory that any takes, and their uneven sums."""
    driver = stand_in.activate(target)
    run_controllers()
    run_functions(2, 128, 20, 2, 3)
    names = ["copy", "omniglot", "ntm-large", "lrua-large"]
    if thorough:
        run_functions(1, 1, 1, 1, 1)
        run_functions(2, 300, 21, 1, 3)
        run_functions(2, 2**22, 1024, 32, 17)
        names += ["ntm-ones", "lrua-ones", "ntm-limits", "lrua-limits"]
    for name in names:
        train(model(name), masked=True)
    if thorough:  # some buffers are past 2 GiB, which AMD's compiler tells apart
        train(model("ntm-large"), steps=100, batch=256, masked=True)
    kernels = sorted({binary.name for binary in driver.binaries})
    shared_memory = max(binary.shared_memory for binary in driver.binaries)
    return kernels, shared_memory, sum(map(count_uneven_sums, driver.ptx))


def launches_per_step(driver, rnn, steps=20):
    """Triton's and torch's together, without those that a call makes only once."""

    def launches(steps):
        driver.launches.clear()
        with TorchWork() as work:
            train(rnn, steps)
        return len(driver.launches) + len(work.launches)

    return (launches(2 * steps) - launches(steps)) / steps


def measure_training(name, batch, steps, hidden_size=100):
    """The figures of a training step on sm_90."""
    driver, rnn = stand_in.activate("sm_90"), model(name, hidden_size)
    with TorchWork():  # a first call also checks its shapes, on stand-ins that would be counted
        train(rnn, steps, batch)
    rnn.zero_grad()
    with TorchWork() as work:
        train(rnn, steps, batch)
    cubins = [binary.code for binary in driver.binaries]
    registers, stack = zip(*map(stand_in.registers_and_stack, cubins), strict=True)
    code = "".join(stand_in.dump(cubin, "-sass") for cubin in cubins)
    return {
        "launches_per_step": launches_per_step(driver, rnn),
        "peak_bytes": work.peak_bytes,
        "memory_bytes": 4 * batch * MEMORIES[name].slots * MEMORIES[name].width,
        "registers": max(registers),
        "spilled_bytes": max(stack),
        "forbidden_instructions": FORBIDDEN_INSTRUCTIONS.findall(code),
        "uneven_sums": sum(map(count_uneven_sums, driver.ptx)),
    }


def compilations_for_new_sizes(names, first_size, sizes):
    """The kernels that a first training step compiles, and those that the `sizes` then add."""
    driver = stand_in.activate("sm_90")

    def compiled_by(all_sizes):
        driver.binaries.clear()
        for name in names:
            for steps, batch in all_sizes:
                train(model(name, hidden_size=7), steps, batch, masked=True)
        return [binary.name for binary in driver.binaries]

    return compiled_by([first_size]), compiled_by(sizes)


def bindings_after_the_first_call(name):
    """How often Triton binds a kernel's arguments in a sequence, a step and a lone memory."""
    stand_in.activate("sm_90")
    rnn, memory = model(name), copy.copy(MEMORIES[name])
    memory.backend = "triton"

    def use():
        train(rnn, steps=5)
        rnn.step(torch.zeros(2, 9, device="meta"))
        memory(torch.zeros(2, memory.interface_size, device="meta"))

    with mock.patch.object(JITFunction, "run", autospec=True, side_effect=JITFunction.run) as bind:
        use()
        first = bind.call_count
        use()
    return first, bind.call_count - first


def addresses_in_32_bits():
    """The pointers that AMD's compiler takes to be near, in binaries that large batches reuse."""
    stand_in.activate("gfx942")
    train(model("ntm-odd", hidden_size=7))
    return sum(x.asm["ttir"].count("pointer_range") for x in launch._compiled.values())


def uneven_sums_of_a_plain_sum():
    driver = stand_in.activate("sm_90")
    sum_squares[(1,)](torch.empty(32, device="meta"), num_warps=1)
    return count_uneven_sums(driver.ptx[0])


@triton.jit
def sum_squares(data_ptr):
    values = tl.load(data_ptr + tl.arange(0, 32))
    tl.store(data_ptr, tl.sum(values * values))


def launches_of_lone_steps(names):
    return list(map(launches_of_a_lone_step, names))


def launches_of_a_lone_step(name):
    """Triton's launches, and torch's other than zeros, for a memory's step forward and back."""
    driver, memory = stand_in.activate("sm_90"), copy.copy(MEMORIES[name])
    memory.backend = "triton"
    interface = torch.empty(2, memory.interface_size, device="meta", requires_grad=True)
    state = memory.initial_state(2, "meta")
    with TorchWork() as work:
        outputs = [x for x in pytree.tree_leaves(memory(interface, state)) if x.requires_grad]
        torch.autograd.grad(outputs, interface, [torch.empty_like(x) for x in outputs])
    return driver.launches, [name for name in work.launches if "zeros" not in name]


def streams_of_an_own_controller(name, steps):
    """Of each launch in a traced training step, if every call of the controller changes stream."""
    driver = stand_in.activate("sm_90")
    rnn = make_rnn(MEMORIES[name], controller="own", backend="triton").to("meta")
    rnn.controller.register_forward_hook(lambda *_: setattr(driver, "stream", driver.stream + 1))
    rnn.trace(random_input(steps, device="meta")).read_weights.sum().backward()
    return driver.streams


def count_uneven_sums(ptx):
    """Products that are swapped between threads and added, so that one side is not rounded."""
    products = set(re.findall(r"mul(?:\.rn)?\.f32\s+(%\w+),", ptx))
    swaps = re.findall(r"shfl\.sync\.bfly\.b32\s+(%\w+), (%\w+),", ptx)
    sums = re.findall(r"(?:add|fma)(?:\.rn)?\.f32\s+%\w+, (.*);", ptx)
    added = {operand for operands in sums for operand in operands.split(", ")}
    return sum(own in products and received in added for received, own in swaps)
