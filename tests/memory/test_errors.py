"""Each error names the argument, what was expected and what came, before any kernel runs."""

import pytest
import torch

from tests.support.errors import refuses
from tests.support.models import each_memory, make_memory, step_inputs
from tests.support.tensors import to
from tritonmem import LRUAMemory, NTMMemory


@pytest.mark.parametrize(
    ("memory", "name", "value", "error", "expected"),
    [
        *(
            (memory, *fault)
            for memory in (NTMMemory, LRUAMemory)
            for fault in [
                ("slots", 0, ValueError, "1 to 4194304"),
                ("slots", 2**22 + 1, ValueError, "1 to 4194304"),
                ("slots", 12.0, TypeError, "an integer"),
                ("width", 1025, ValueError, "1 to 1024"),
                ("width", True, TypeError, "an integer"),
                ("backend", "cuda", ValueError, "'auto', 'triton', 'numba', 'reference'"),
            ]
        ),
        (NTMMemory, "read_heads", 0, ValueError, "1 to 16"),
        (NTMMemory, "read_heads", 17, ValueError, "1 to 16"),
        (NTMMemory, "write_heads", 17, ValueError, "1 to 16"),
        (NTMMemory, "shift_range", -1, ValueError, "0 to 8"),
        (NTMMemory, "shift_range", 9, ValueError, "0 to 8"),
        (LRUAMemory, "heads", 17, ValueError, "1 to 16"),
        (LRUAMemory, "decay", 1.5, ValueError, "0 to 1"),
        (LRUAMemory, "decay", float("nan"), ValueError, "0 to 1"),
        (LRUAMemory, "decay", "0.9", TypeError, "a number"),
        (LRUAMemory, "key_strength", 10.0, TypeError, "True or False"),
        (LRUAMemory, "separate_values", None, TypeError, "True or False"),
    ],
)
def test_settings(memory, name, value, error, expected):
    with refuses(error, name, expected, repr(value)):
        memory(**{name: value})


def test_more_heads_than_slots():
    with refuses(ValueError, "heads", "no more than the 3 slots", "4"):
        LRUAMemory(3)


@each_memory
def test_initial_state(kind):
    with refuses(ValueError, "batch_size", "at least 0", "-1"):
        make_memory(kind).initial_state(-1)
    with refuses(TypeError, "dtype", "a floating dtype", "torch.int64"):
        make_memory(kind).initial_state(1, dtype=torch.int64)


@each_memory
def test_step(kind, runs_on):
    memory = make_memory(kind)
    inputs, size = step_inputs(memory), memory.interface_size
    interface, state = inputs.values()
    other_kind = make_memory("lrua" if kind == "ntm" else "ntm").initial_state(2)
    more_slots = make_memory(kind, slots=8).initial_state(2)
    faults = [
        ("interface", interface[:, 1:], ValueError, "", f"[B, {size}]", f"[2, {size - 1}]"),
        ("interface", interface[0], ValueError, "", f"[B, {size}]", f"[{size}]"),
        ("interface", interface.long(), TypeError, "", "torch.float32", "torch.int64"),
        ("state", other_kind, TypeError, "", type(state).__name__, type(other_kind).__name__),
        ("state", more_slots, ValueError, ".contents", "[2, 7, 3]", "[2, 8, 3]"),
        ("state", state.select([0]), ValueError, ".contents", "[2, 7, 3]", "[1, 7, 3]"),
        ("state", to(state, torch.half), TypeError, ".contents", "float32", "float16"),
        ("state", state.to("meta"), ValueError, ".contents", "device cpu", "meta"),
        ("reset", torch.zeros(2), TypeError, "", "torch.bool", "torch.float32"),
        ("reset", torch.zeros(3).bool(), ValueError, "", "[2]", "[3]"),
    ]
    for name, wrong, error, field, expected, got in faults:
        with runs_on("reference"), refuses(error, name + field, expected, got):
            memory(**{**inputs, name: wrong})
