import contextlib

import pytest
import torch
from triton import knobs

from tests.gpu.interpreter import observing
from tests.gpu.races import RaceDetector
from tritonmem_kernels.gpu.runtime import tiling

# Limits under which a few dozen slots take several programs, of several tiles and blocks each.
TINY_TILING = {
    "TILE_ELEMENTS": 64,
    "BLOCK_ELEMENTS": 16,
    "SINGLE_PROGRAM_TILES": 1,
    "MAX_PARTS": 3,
    "MAX_COLUMNS": 16,
}


@pytest.fixture
def poisoned_buffers(monkeypatch):
    """New buffers hold NaN, so that loading what was never stored shows."""
    new_empty = torch.Tensor.new_empty

    def poisoned(*args, **kwargs):
        tensor = new_empty(*args, **kwargs)
        return tensor.fill_(torch.nan if tensor.is_floating_point() else -1)

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


@pytest.fixture(params=["single", "tiled"])
def form(request, monkeypatch, poisoned_buffers):
    """Run a small case as one program a row, and as several. Interpreted, it must not race."""
    if request.param == "tiled":
        for name, value in TINY_TILING.items():
            monkeypatch.setattr(tiling, name, value)
    with observing(RaceDetector()) if knobs.runtime.interpret else contextlib.nullcontext():
        yield request.param
