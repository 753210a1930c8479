"""Back-end fixtures. Without a GPU, Triton runs under its interpreter with a bounds guard."""

import contextlib
import importlib
import importlib.util
import os
from unittest import mock

import pytest
import torch

from tritonmem.ops.functions import FunctionOp

# Triton reads this when it is imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

HAS_TRITON = importlib.util.find_spec("triton") is not None
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
PACKAGES = {"numba": "tritonmem_kernels.cpu", "triton": "tritonmem_kernels.gpu"}
TRITON = pytest.param("triton", marks=pytest.mark.skipif(not HAS_TRITON, reason="needs Triton"))

if not HAS_TRITON:
    del PACKAGES["triton"]
    collect_ignore = ["gpu"]
elif INTERPRETED:
    importlib.import_module("tests.gpu.interpreter").install()


def pytest_addoption(parser):
    parser.addoption("--shard", default="0/1", help="I/N: run every N-th test, from the I-th")


def pytest_configure(config):
    config.addinivalue_line("markers", "card: runs on the GPU if there is one, by its fixtures")


def backend_of(item):
    """The back end that a test's fixtures give it. One that takes none goes with Triton."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("backend", parameters.get("any_backend", "triton"))


def pytest_itemcollected(item):
    placed = {"device", "backend", "any_backend"}.intersection(item.fixturenames)
    if placed and backend_of(item) == "triton":
        item.add_marker(pytest.mark.card)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    index, count = map(int, config.getoption("shard").split("/"))
    items[:] = items[index::count]


@pytest.fixture(params=["numba", TRITON])
def backend(request):
    return request.param


@pytest.fixture(params=["reference", "numba", TRITON])
def any_backend(request):
    return request.param


@pytest.fixture
def device(request):
    """Where the test's back end runs."""
    on_card = backend_of(request.node) == "triton" and not INTERPRETED
    return torch.device("cuda" if on_card else "cpu")


@pytest.fixture(scope="session")
def runs_on():
    """`with runs_on("triton"): ...` fails unless that back end, and no other, ran in the block.

    It yields a name for each plan that ran: a function's, such as "sharpen_backward"; "forward" or
    "backward" for a scan or a step; and "chain_forward" or "chain_backward".
    """

    def name_of(plan):
        way, operation = plan.__name__.rpartition("_")[2], getattr(plan, "__self__", None)
        if isinstance(operation, FunctionOp):
            return operation.name + "_backward" * (way == "backward")
        return way if operation or plan.__module__.endswith("repeated") else f"chain_{way}"

    @contextlib.contextmanager
    def check(expected):
        ran, calls = set(), []

        def spy(backend, package, name):
            function = getattr(package, name)

            def noted(plan, *arguments):
                results = function(plan, *arguments)
                if results is not None:
                    ran.add(backend)
                    calls.append(name_of(plan))
                return results

            return mock.patch.object(package, name, noted)

        with contextlib.ExitStack() as stack:
            for backend, path in PACKAGES.items():
                package = importlib.import_module(path)
                for name in {"run", "start", "repeat"}.intersection(package.__all__):
                    stack.enter_context(spy(backend, package, name))
            yield calls
        assert (ran or {"reference"}) == {expected}

    return check
