"""Importing and running in a fresh process, with parts of the usual environment missing."""

import shutil
from pathlib import Path

import tritonmem
import tritonmem_kernels
from tests.support.process import run_python

SHIFT = "tritonmem.functional.circular_shift(torch.eye(3)[None, :1], torch.eye(3)[None, 2:]{})"


def test_import_and_the_reference_load_no_compiler():
    code = """
import sys, torch, tritonmem
tritonmem.MemoryAugmentedRNN(3, 5, backend="reference")(torch.ones(2, 3))[0].sum().backward()
print([name for name in ("triton", "numba", "torch._dynamo") if name in sys.modules])
"""
    assert run_python(code) == "[]\n"


def test_without_triton():
    code = f"""
import sys
sys.modules["triton"] = None
import torch, tritonmem
print({SHIFT.format("")}.tolist())
try:
    {SHIFT.format(", backend='triton'")}
except RuntimeError as error:
    print(error)
"""
    assert run_python(code).splitlines() == [
        "[[[0.0, 1.0, 0.0]]]",
        "backend 'triton' cannot run: Triton is not installed. "
        'backend="reference" runs on plain PyTorch instead.',
    ]


def test_where_no_cache_can_be_written(tmp_path):
    """Permissions do not stop root, so a file stands wherever a cache folder could go."""
    for package in (tritonmem, tritonmem_kernels):
        source, skipped = Path(package.__file__).parent, shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, tmp_path / source.name, ignore=skipped)
    for folder in {path.parent for path in tmp_path.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    files = set(tmp_path.rglob("*"))

    code = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
import torch, tritonmem, tritonmem_kernels
print(tritonmem_kernels.__file__)
print({SHIFT.format(", backend='numba'")}.tolist())
"""
    location, shifted = run_python(code, **blocked).splitlines()
    assert Path(location).is_relative_to(tmp_path)
    assert shifted == "[[[0.0, 1.0, 0.0]]]"
    assert set(tmp_path.rglob("*")) == files


def test_numba_disable_jit_is_named():
    code = f"""
import torch, tritonmem
print({SHIFT.format(", backend='reference'")}.tolist())
try:
    {SHIFT.format("")}
except RuntimeError as error:
    print(error)
"""
    shifted, error = run_python(code, NUMBA_DISABLE_JIT="1").splitlines()
    assert shifted == "[[[0.0, 1.0, 0.0]]]"
    assert "NUMBA_DISABLE_JIT" in error
