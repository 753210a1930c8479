"""`python -m bench.forms OUT`: times a training step on both sides of the GPU's rule.

Each case runs with one limit of `gpu/forms.py` set just at its `weights`, and just under. The limit
belongs at the `weights` where the two times cross.
"""

import importlib
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from bench.settings import ON_GPU, TINY
from bench.shape import Shape
from bench.timing import take_turns
from bench.workloads import Sequence

SMALL = Shape("ntm", batch=16, steps=40, slots=128, width=20)
LARGE = Shape("ntm", batch=8, steps=40, slots=4096, width=64)
# From a quarter of each limit to four times it, by a wider controller and by more rows.
CASES = {
    "SEQUENCE_WEIGHTS": [
        *(replace(SMALL, hidden_size=size) for size in (160, 240, 340, 500, 700)),
        *(replace(SMALL, batch=rows) for rows in (264, 660, 1188, 2376, 4752)),
    ],
    "PRODUCT_WEIGHTS": [replace(LARGE, hidden_size=size) for size in (40, 100, 150, 228)],
}
SIDES = {"SEQUENCE_WEIGHTS": ("whole", "loop"), "PRODUCT_WEIGHTS": ("kernel", "cublas")}


def time_both_sides(limit: str, shape: Shape) -> dict[str, Any]:
    forms = importlib.import_module("tritonmem_kernels.gpu.forms")
    train, memory = Sequence(shape).tritonmem(), shape.memory()
    weights = 4 * shape.hidden_size * (memory.read_size + shape.hidden_size)  # the LSTM's gates
    if limit == "SEQUENCE_WEIGHTS":
        weights += shape.hidden_size * memory.interface_size
    weights *= -(-shape.batch // forms.MULTIPROCESSORS)

    def with_limit(value: int) -> Callable[[], object]:
        def run() -> object:
            with mock.patch.object(forms, limit, value):
                return train()

        return run

    within, past = SIDES[limit]
    times = take_turns({within: with_limit(weights), past: with_limit(weights - 1)}, turns=2)
    return {
        "sizes": shape.describe(),
        "limit": f"{limit} = {getattr(forms, limit)}",
        "weights": weights,
        "seconds": {side: statistics.median(seconds) for side, seconds in times.items()},
    }


def main(out: Path) -> None:
    if TINY:
        importlib.import_module("bench.conftest")  # sets up the interpreter
    elif not ON_GPU:
        sys.exit("The forms are the GPU's, and torch finds none.")
    cases = {limit: [shapes[0].shrunk()] if TINY else shapes for limit, shapes in CASES.items()}
    found = [time_both_sides(limit, shape) for limit, shapes in cases.items() for shape in shapes]
    out.write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
