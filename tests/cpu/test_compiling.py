"""Compiling goes on when Numba's cache is damaged or full, and passes on a Ctrl-C."""

import contextlib
import errno
import functools
import signal

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from tritonmem_kernels.cpu.runtime.jit import compile_cached

DECORATOR = functools.partial(numba.cfunc, "int64(int64)")


def doubled(x):
    return 2 * x


def compile_doubled(decorator=DECORATOR):
    return compile_cached(decorator, doubled, "doubled", "")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    numba.core.config.reload_config()
    yield tmp_path
    monkeypatch.undo()
    numba.core.config.reload_config()


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data))],
    ids=["empty", "truncated", "zeros"],
)
def test_a_damaged_file_is_replaced(cache, pattern, damage):
    compile_doubled()
    (file,) = cache.rglob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    assert compile_doubled().ctypes(21) == 42
    assert compile_doubled().cache_hits == 1


def test_a_full_disk_costs_only_the_cache(cache, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", fail)
    assert compile_doubled().ctypes(21) == 42
    assert not list(cache.rglob("*.nb?"))


def test_an_interrupt_that_the_compiler_would_swallow_comes_afterwards():
    def swallowing(cache):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return DECORATOR(cache=cache)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            compile_doubled(swallowing)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert compile_doubled().cache_hits == 1
