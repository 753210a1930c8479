import contextlib

import pytest
import torch
from triton import knobs

from tests.gpu.interpreter import observing
from tests.gpu.races import RaceDetector
from tritonmem_kernels.gpu import forms, time_loop
from tritonmem_kernels.gpu.forms import WHOLE, Form
from tritonmem_kernels.gpu.phases import GATES, INTERFACE, STAGE
from tritonmem_kernels.gpu.runtime import tiling

# Limits under which a few dozen slots take several tiles and blocks, of one program or of three.
TINY_TILES = {"TILE_ELEMENTS": 64, "BLOCK_ELEMENTS": 16}
TILINGS = {
    "single": {},
    "walked": TINY_TILES,
    "tiled": {**TINY_TILES, "SINGLE_PROGRAM_ELEMENTS": 64, "SPAN_TILES": 1, "MAX_PARTS": 3},
}
# A tiling, the limit on weights in a kernel, and the form that the two give a small model.
FORMS = {
    "single": ("single", None, WHOLE),
    "walked": ("walked", None, WHOLE),
    "tiled": ("tiled", None, Form(whole=False, gates=True, interface=True)),
    "single-cublas": ("single", 0, Form(whole=False, gates=False, interface=False)),
    "tiled-cublas": ("tiled", 0, Form(whole=False, gates=False, interface=False)),
}


@pytest.fixture
def poisoned_buffers(monkeypatch):
    """New buffers hold NaN, so that loading what was never stored shows."""
    new_empty = torch.Tensor.new_empty

    def poisoned(*args, **kwargs):
        tensor = new_empty(*args, **kwargs)
        return tensor.fill_(torch.nan if tensor.is_floating_point() else -1)

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


@pytest.fixture
def no_races(poisoned_buffers):
    with observing(RaceDetector()) if knobs.runtime.interpret else contextlib.nullcontext():
        yield


def set_tiling(monkeypatch, name):
    for limit, value in TILINGS[name].items():
        monkeypatch.setattr(tiling, limit, value)
    monkeypatch.setattr(tiling, "tiling_for", tiling.tiling_for.__wrapped__)


@pytest.fixture(params=TILINGS)
def each_tiling(request, monkeypatch, no_races):
    set_tiling(monkeypatch, request.param)


@pytest.fixture
def launches(monkeypatch):
    """The arguments, by name, of every launch of a sequence kernel."""
    found, prepare = [], time_loop.prepare

    def noting(kernel, programs, *shares):
        launch = prepare(kernel, programs, *shares)
        arguments = {name: x for share in shares for name, x in share.by_name.items()}
        return lambda t: (found.append({"kernel": kernel.fn.__name__, **arguments}), launch(t))

    monkeypatch.setattr(time_loop, "prepare", noting)
    return found


@pytest.fixture(params=FORMS)
def each_form(request, monkeypatch, no_races, launches):
    """Run a small model in every form, and fail unless its launches were that form's."""
    tiling_name, weights, expected = FORMS[request.param]
    set_tiling(monkeypatch, tiling_name)
    if weights is not None:
        monkeypatch.setattr(forms, "SEQUENCE_WEIGHTS", weights)
        monkeypatch.setattr(forms, "PRODUCT_WEIGHTS", weights)
    yield
    kinds = {kind for launch in launches for kind in launch["STRETCH"].kinds}
    assert STAGE.value in kinds
    for launch in launches:
        assert (
            Form(launch["STRETCH"].whole, GATES.value in kinds, INTERFACE.value in kinds)
            == expected
        )
        if "TILING" in launch:
            assert launch["TILING"].resident == (request.param == "single")
            assert (launch["TILING"].part_block > 1) == (tiling_name == "tiled")
