"""The recycling of large buffers."""

import pytest
import torch

from tritonmem_kernels.cpu.runtime import pool

LIKE = torch.empty(0)
SHAPE = (3, pool.SMALLEST_POOLED)


@pytest.fixture(autouse=True)
def idle(monkeypatch):
    monkeypatch.setattr(pool, "_idle", {})
    return pool._idle


def test_a_buffer_is_reused_only_once_its_last_view_is_gone():
    first = pool.new_empty(LIKE, SHAPE)
    address, view = first.data_ptr(), first.detach()[1]
    del first
    second = pool.new_empty(LIKE, SHAPE)
    assert second.data_ptr() != address
    del view
    assert pool.new_empty(LIKE, SHAPE).data_ptr() == address


def test_a_buffer_is_contiguous_and_starts_on_a_cache_line():
    buffer = pool.new_empty(LIKE, SHAPE)
    assert buffer.shape == SHAPE
    assert buffer.is_contiguous()
    assert buffer.data_ptr() % 64 == 0


def test_idle_buffers_are_capped(idle, monkeypatch):
    monkeypatch.setattr(pool, "MOST_KEPT", 10 * pool.SMALLEST_POOLED)
    buffers = [pool.new_empty(LIKE, SHAPE) for _ in range(5)]
    del buffers
    assert 0 < sum(map(len, idle.values())) <= pool.MOST_KEPT
