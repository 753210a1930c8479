"""`python -m bench.footprint CASE CONTENDER` prints a training step's peak growth, then its time.

It needs a process of its own: memory that an earlier run freed would be reused unseen.
"""

import ctypes
import sys
from dataclasses import replace
from typing import NamedTuple

from bench.cases import CHANGES, LARGE, LONG, SMALL
from bench.contenders import build, sized
from bench.peak import peak_growth
from bench.settings import ON_GPU
from bench.shape import Shape
from bench.timing import time_once
from bench.workloads import Sequence


class Footprint(NamedTuple):
    shape: Shape
    most_bytes: int | None = None
    baselines: tuple[str, ...] = ("eager", "compiled")
    workload: type[Sequence] = Sequence


def _long(shape: Shape) -> Footprint:
    shape = replace(shape, batch=2, steps=256)
    return Footprint(shape, 80 * shape.memory_bytes)


FOOTPRINTS = {
    "copy-32": Footprint(SMALL["ntm"]),
    "omniglot": Footprint(SMALL["lrua"]),
    "ntm-long": _long(LARGE["ntm"]),
    "lrua-long": _long(LARGE["lrua"]),
    # No baseline: eager PyTorch would keep several copies of 8 MiB for every head and step.
    "ntm-64k": Footprint(Shape("ntm", 1, 100, 65536, 32, 4, 4), 2**30, baselines=()),
    **{
        f"{kind}-{name}": Footprint(shape, baselines=(), workload=workload)
        for kind, shape in LONG.items()
        for name, workload in {"built-in": Sequence, **CHANGES}.items()
    },
}


def measure(footprint: Footprint, contender: str) -> tuple[int, float]:
    shape, workload = sized(Sequence(footprint.shape)).shape, footprint.workload
    # Load or compile the code on a run too small to leave buffers behind. Only `torch.compile`
    # needs the real number of slots for that.
    slots = shape.slots if contender == "compiled" else shape.shrunk().slots
    build(workload(replace(shape, steps=3, slots=slots)), contender)()
    run, seconds = build(workload(shape), contender), []
    if not ON_GPU and hasattr(ctypes.CDLL(None), "malloc_trim"):
        ctypes.CDLL(None).malloc_trim(0)
    return peak_growth(lambda: seconds.append(time_once(run))), seconds[0]


if __name__ == "__main__":
    print(*measure(FOOTPRINTS[sys.argv[1]], sys.argv[2]))
