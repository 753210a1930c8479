"""`python -m bench.first_step ntm|lrua` prints the seconds that a first training step takes."""

import sys

from bench.timing import time_once


def first_step(kind: str) -> None:
    # Importing tritonmem and building the model are part of the wait.
    from bench.cases import SMALL
    from bench.contenders import build, sized
    from bench.workloads import Sequence

    build(sized(Sequence(SMALL[kind])), "tritonmem")()


if __name__ == "__main__":
    print(time_once(lambda: first_step(sys.argv[1])))
