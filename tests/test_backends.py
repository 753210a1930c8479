"""Which back end runs, and what is said when one cannot."""

import pytest
import torch

from tests.support.errors import refuses
from tests.support.functions import each_function, function_inputs
from tests.support.models import each_memory, make_memory, make_rnn, random_input
from tests.support.tensors import to
from tritonmem.functional import sharpen


@each_function
def test_auto_goes_by_device_and_dtype(function, device, runs_on):
    inputs = function_inputs(function)
    with runs_on("numba"):
        function(**inputs)
    with runs_on("triton" if device.type == "cuda" else "numba"):
        function(**to(inputs, device, torch.bfloat16))
    with runs_on("reference"):
        function(**to(inputs, device, torch.float64))
        function(**to(inputs, "meta"))


@each_memory
def test_model_on_auto_defers_to_its_memory(kind, any_backend, device, runs_on):
    rnn = make_rnn(make_memory(kind, backend=any_backend), device=device)
    with runs_on(any_backend):
        rnn(random_input(1, device=device))


@pytest.mark.parametrize("controller", ["lstm", "own"])
def test_models_backend_wins_and_leaves_the_memory_alone(controller, backend, device, runs_on):
    memory = make_memory("ntm", backend="reference")
    rnn = make_rnn(memory, controller=controller, backend=backend, device=device)
    with runs_on(backend):
        rnn(random_input(1, device=device))
    assert rnn.memory is memory
    assert memory.backend == "reference"


def test_unknown_name():
    with refuses(ValueError, "backend", "'auto', 'triton', 'numba', 'reference'", "'cuda'"):
        sharpen(**function_inputs(sharpen), backend="cuda")


def test_kernels_asked_for_by_name_refuse_float64(backend, device):
    rnn = make_rnn("ntm", backend=backend, device=device).double()
    with pytest.raises(TypeError, match=f"'{backend}' computes in float32, got float64"):
        rnn(random_input(device=device).double())


def test_numba_refuses_other_devices():
    with refuses(ValueError, "backend 'numba'", "CPU tensors", "meta"):
        sharpen(**to(function_inputs(sharpen), "meta"), backend="numba")


def test_triton_refuses_cpu_tensors_without_its_interpreter(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    with refuses(ValueError, "backend 'triton'", "GPU tensors, or TRITON_INTERPRET=1", "cpu"):
        sharpen(**function_inputs(sharpen), backend="triton")


def test_failing_kernel_is_not_hidden_by_a_fallback(monkeypatch):
    def fail(*arguments):
        raise RuntimeError("the kernel failed")

    monkeypatch.setattr("tritonmem_kernels.cpu.run", fail)
    with pytest.raises(RuntimeError, match="the kernel failed"):
        sharpen(**function_inputs(sharpen))
