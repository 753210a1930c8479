"""What the interpreter can count: bytes moved, and integer overflow at the largest sizes."""

import importlib
import pkgutil

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError

from tests.gpu.interpreter import Observer, observing
from tests.gpu.races import RaceDetector
from tests.gpu.workloads import MEMORIES, model, run_controllers, run_functions, train
from tritonmem_kernels import gpu
from tritonmem_kernels.gpu import forms

pytestmark = pytest.mark.skipif(not triton.knobs.runtime.interpret, reason="needs the interpreter")


class Traffic(Observer):
    bytes = 0

    def access(self, program, addresses, item_size, is_store):
        self.bytes += len(addresses) * item_size


def passes_per_step(name):
    """Two steps make one segment, whose replay costs a step what it does in any longer one."""
    memory = MEMORIES[name]
    with observing(Traffic()) as traffic:
        train(model(name, device="cpu"), steps=2, batch=1)
    return traffic.bytes / 2 / (4 * memory.slots * memory.width)


def test_traffic_per_step():
    assert 9 <= passes_per_step("ntm-large") <= 12


@pytest.fixture
def last_program_only(monkeypatch):
    """Run just the last program's last turn of each loop, on no data, and refuse an overflow."""
    executor, builder = interpreter.GridExecutor, interpreter.InterpreterBuilder
    launch, compute, grid = executor.__call__, builder.binary_op, []

    def launch_one(self, *args, **kwargs):
        grid[:], self.grid = (*self.grid, 1), (1,)
        assert grid[0] < 2**31
        assert max(grid[1:], default=0) < 2**16
        return launch(self, *args, **kwargs)

    def checked(self, left, right, operation):
        result = compute(self, left, right, operation)
        if result.data.dtype == np.int32 and operation in (np.add, np.subtract, np.multiply):
            exact = operation(left.data.astype(np.int64), right.data)
            assert (exact == result.data).all(), "int32 overflow"
        return result

    def scalar(value):
        return interpreter.TensorHandle(np.array([value], np.int32), tl.int32)

    def load_zeros(self, pointers, *_):
        dtype = pointers.get_element_ty()
        zeros = np.zeros(pointers.data.shape, interpreter._get_np_dtype(dtype))
        return interpreter.TensorHandle(zeros, dtype)

    monkeypatch.setattr(executor, "__call__", launch_one)
    monkeypatch.setattr(executor, "_init_args_hst", lambda _, args, kwargs: (args, kwargs))
    monkeypatch.setattr(executor, "_restore_args_dev", lambda *_: None)
    monkeypatch.setattr(builder, "binary_op", checked)
    monkeypatch.setattr(builder, "create_get_program_id", lambda _, axis: scalar(grid[axis] - 1))
    monkeypatch.setattr(builder, "create_get_num_programs", lambda _, axis: scalar(grid[axis]))
    monkeypatch.setattr(builder, "create_masked_load", load_zeros)
    monkeypatch.setattr(builder, "create_masked_store", lambda *_: None)
    for found in pkgutil.walk_packages(gpu.__path__, f"{gpu.__name__}."):
        module = importlib.import_module(found.name)  # a memory's are loaded on first use
        if hasattr(module, "triton"):
            monkeypatch.setattr(module, "range", lambda *ends: range(*ends)[-1:], raising=False)


@pytest.mark.usefixtures("last_program_only")
class TestOffsetsAtTheLimits:
    @pytest.mark.parametrize("name", ["ntm-limits", "lrua-limits"])
    def test_memories(self, name):
        train(model(name), steps=7, batch=100_000)

    @pytest.mark.parametrize("name", ["copy", "omniglot"])
    def test_whole_sequences(self, name, monkeypatch, launches):
        monkeypatch.setattr(forms, "SEQUENCE_WEIGHTS", 2**60)
        train(model(name), steps=5, batch=2**30)
        assert len(launches) == 2

    def test_functions(self):
        run_functions(100_000, 2**22, 1024, 32, 17)

    def test_controllers(self):
        run_controllers(hidden_size=50_000, batch=100_000)

    def test_an_overflow_is_noticed(self):
        with pytest.raises(InterpreterError, match="int32 overflow"):
            copy_one[(2**20,)](torch.empty(2**32, device="meta"), 2**12, 0, False)


@triton.jit
def copy_one(data_ptr, stride, distance, BARRIER: tl.constexpr):
    source_ptr = data_ptr + tl.program_id(0) * stride
    value = tl.load(source_ptr)
    if BARRIER:
        tl.debug_barrier()
    tl.store(source_ptr + distance, value)


@pytest.mark.parametrize(
    ("stride", "distance", "barrier", "fault"),
    [
        (4, 1, False, "out-of-bounds load"),
        (2, 2, False, "race between programs"),
        (3, 1, False, "out-of-bounds store"),
        (2, -1, False, "out-of-bounds store"),
        (2, 0, False, "race between threads"),
        (1, 1, True, "race between programs"),
    ],
)
def test_the_guards_notice_faults(stride, distance, barrier, fault):
    with observing(RaceDetector()), pytest.raises(InterpreterError, match=fault):
        copy_one[(2,)](torch.zeros(8)[2:6], stride, distance, barrier)
