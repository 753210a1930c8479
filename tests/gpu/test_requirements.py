"""What is said when Triton cannot run."""

import sysconfig
from unittest import mock

import pytest
import torch

from tests.support.functions import function_inputs
from tests.support.models import make_rnn
from tests.support.tensors import to
from tritonmem.functional import circular_shift
from tritonmem_kernels.gpu import time_loop
from tritonmem_kernels.gpu.functions import location
from tritonmem_kernels.gpu.runtime import launch


def names(cause):
    return pytest.raises(RuntimeError, match=f'{cause}.*backend="reference"')


def call_function():
    circular_shift(**to(function_inputs(circular_shift), "meta"), backend="triton")


def call_model():
    make_rnn("ntm", backend="triton", device="meta")(torch.zeros(2, 1, 3, device="meta"))


@pytest.fixture(params=[call_function, call_model])
def failing_call(request, monkeypatch):
    """Compiling fails, on a machine that lacks nothing."""
    fail = mock.Mock(side_effect=OSError("the build failed"))
    kernel = mock.MagicMock(arg_names=time_loop.forward_kernel.arg_names, warmup=fail)
    kernel.__getitem__.return_value = fail
    monkeypatch.setattr(location, "shift_kernel", kernel)
    monkeypatch.setattr(time_loop, "forward_kernel", kernel)
    monkeypatch.setattr(launch, "driver", mock.Mock())
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setenv("CC", "sh")
    return request.param


def test_no_compiler(failing_call, monkeypatch, tmp_path):
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with names("C compiler.*gcc or clang"):
        failing_call()


def test_no_headers(failing_call, monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: tmp_path)
    with names("Python's headers.*Python.h"):
        failing_call()


def test_an_old_card(failing_call, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    with names("capability 8.0.*6.1"):
        failing_call()


def test_any_other_failure_keeps_its_own_words(failing_call, monkeypatch, tmp_path):
    (tmp_path / "Python.h").touch()
    monkeypatch.setattr(sysconfig, "get_path", lambda name: tmp_path)
    with pytest.raises(OSError, match=r'the build failed\n.*backend="reference"'):
        failing_call()
