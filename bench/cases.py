"""Every case that is timed, with its baselines and its goals."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bench.changed import InPlace, NormedController, Traced
from bench.goals import GRAPH, PLAIN, Goal
from bench.settings import ON_GPU, TINY
from bench.shape import CONTROLLERS, Shape
from bench.workloads import (
    SIGNATURES,
    Function,
    MemorySteps,
    OwnController,
    Sequence,
    Streaming,
    Workload,
)


@dataclass(frozen=True, eq=False)
class Case:
    """One row of a table.

    Attributes:
        baselines: the contenders beside tritonmem.
        extra_baselines: more of them, left out of the default run to keep it short.
        variants: by name, other work on which tritonmem is its own baseline.
        marks: pytest markers.
    """

    section: str
    name: str
    workload: Workload
    cpu_goals: tuple[Goal, ...] = ()
    gpu_goals: tuple[Goal, ...] = ()
    baselines: tuple[str, ...] = PLAIN
    extra_baselines: tuple[str, ...] = ()
    variants: dict[str, Workload] = field(default_factory=dict)
    marks: tuple[str, ...] = ()


COPY_1 = Shape("ntm", 1, 41, 128, 20)
COPY_32 = replace(COPY_1, batch=32)
OMNIGLOT = Shape("lrua", 16, 50, 128, 40, read_heads=4, input_size=405, hidden_size=200)
SMALL = {"ntm": COPY_32, "lrua": OMNIGLOT}
ODD = {
    "ntm": Shape("ntm", 5, 23, 1001, 33, 3, 2, input_size=17, hidden_size=75),
    "lrua": Shape("lrua", 5, 23, 1001, 33, 3, input_size=17, hidden_size=75),
}
LARGE = {"ntm": Shape("ntm", 8, 32, 4096, 64), "lrua": Shape("lrua", 8, 32, 4096, 64, 4)}

LONG = {kind: replace(shape, steps=100, slots=2048) for kind, shape in LARGE.items()}
CHANGES = {"layer-norm": NormedController, "trace": Traced}

EXTRA, QUICK = ("extra",), ("quick",)
ANY_SHAPE = (Goal("compiled", 2), Goal("jax", 1))
PAPER_SIZES_ON_GPU = (Goal("eager", 10), Goal("compiled" + GRAPH, 3))


def _compiled_on_request(case: Case) -> Case:
    """Compiling takes most of the run, so the default one leaves some of it to `--extra`."""
    baselines = tuple(name for name in case.baselines if name != "compiled")
    return replace(case, baselines=baselines, extra_baselines=("compiled",))


def _headline() -> Iterator[Case]:
    def case(name: str, shape: Shape, speedup: float, stretch: float = 0, **options: tuple) -> Case:
        goals = [Goal("fastest", speedup), *[Goal("fastest", stretch, True)] * bool(stretch)]
        return Case("training", name, Sequence(shape), tuple(goals), **options)  # type: ignore[arg-type]

    yield case("copy-1", COPY_1, 1.5, 2, gpu_goals=PAPER_SIZES_ON_GPU)
    yield case("copy-32", COPY_32, 4, gpu_goals=PAPER_SIZES_ON_GPU, marks=QUICK)
    yield case("omniglot", OMNIGLOT, 2, gpu_goals=PAPER_SIZES_ON_GPU, marks=QUICK)
    yield case("ntm-large", LARGE["ntm"], 3, 5, marks=() if ON_GPU else QUICK)
    yield case("lrua-large", LARGE["lrua"], 3, 5)


def _bandwidth() -> Iterator[Case]:
    for kind, shape in LARGE.items():
        yield Case(
            "bandwidth",
            f"{kind}-huge",
            Sequence(replace(shape, batch=32, steps=16, slots=16384)),
            gpu_goals=(Goal("compiled", 3), Goal("device-copy", 0.7)),
            baselines=("eager", "compiled", "device-copy"),
            marks=QUICK if kind == "ntm" else (),
        )


def _any_shape(section: str, name: str, shape: Shape, marks: tuple[str, ...] = ()) -> Case:
    baselines = PLAIN if ON_GPU else (*PLAIN, "products")
    return Case(section, name, Sequence(shape), ANY_SHAPE, baselines=baselines, marks=marks)


def _other_shapes() -> Iterator[Case]:
    for kind in LARGE:
        shapes = {
            "one-row": replace(LARGE[kind], batch=1, slots=16384),
            "odd": ODD[kind],
            "wide-controller": replace(SMALL[kind], steps=20, input_size=128, hidden_size=512),
        }
        for name, shape in shapes.items():
            yield _any_shape("shapes", f"{kind}-{name}", shape, EXTRA * (kind == "lrua"))
        for controller in CONTROLLERS[1:]:
            shape = replace(SMALL[kind], controller=controller)
            case = _any_shape("shapes", f"{kind}-{controller}", shape, EXTRA * (kind == "lrua"))
            yield _compiled_on_request(case)


def _masks() -> Iterator[Case]:
    for size, shapes in {"small": SMALL, "large": LARGE}.items():
        for kind, shape in shapes.items():
            for mask in ("lengths", "resets"):
                baselines = ("eager", "jax") if size == "small" else ()
                yield Case(
                    "masks",
                    f"{kind}-{size}-{mask}",
                    Sequence(shape, lengths=mask == "lengths", resets=mask == "resets"),
                    (Goal("unmasked", 1 / 1.2), *ANY_SHAPE),
                    baselines=baselines,
                    extra_baselines=tuple(name for name in PLAIN if name not in baselines),
                    variants={"unmasked": Sequence(shape)},
                )


def _other_interfaces() -> Iterator[Case]:
    for kind, small in SMALL.items():
        streaming = Streaming(replace(small, batch=1, steps=20))
        goals = Goal("eager", 3), Goal("fastest", 1)
        yield _compiled_on_request(Case("step", f"{kind}-step", streaming, goals))
        yield Case(
            "own-controller",
            f"{kind}-own-controller",
            OwnController(small),
            (Goal("eager", 2), Goal("compiled", 1.2)),
            baselines=("eager",),
            extra_baselines=("compiled",),
        )
        for size, shape in {"small": small, "odd": ODD[kind], "large": LARGE[kind]}.items():
            inference = Case("inference", f"{kind}-{size}-inference", Sequence(shape, train=False))
            memory = Case("memories", f"{kind}-{size}-memory", MemorySteps(replace(shape, steps=8)))
            yield from map(_compiled_on_request, (inference, memory))


def _changed() -> Iterator[Case]:
    def case(section: str, name: str, work: Workload, usual: Workload, most: float) -> Case:
        goals = (Goal("built-in", 1 / most),)
        return Case(section, name, work, goals, baselines=(), variants={"built-in": usual})

    for kind, shape in LONG.items():
        for name, change in CHANGES.items():
            yield case("changed", f"{kind}-{name}", change(shape), Sequence(shape), 1.8)
    for kind, shape in LARGE.items():
        yield case(
            "in-place", f"{kind}-in-place", InPlace(shape), Sequence(shape, train=False), 1.3
        )


def _functions() -> Iterator[Case]:
    large = (Goal("eager", 2), Goal("compiled", 1))
    for name in SIGNATURES:

        def case(size: str, shape: Shape, goals: tuple[Goal, ...] = (), name: str = name) -> Case:
            return Case("functions", f"{name}-{size}", Function(shape, name), goals)

        yield _compiled_on_request(case("small", COPY_1, (Goal("eager", 1 / 1.5),)))
        yield _compiled_on_request(case("odd", ODD["lrua"]))
        yield case("large", LARGE["lrua"], large)
        yield replace(case("large-one-head", LARGE["ntm"], large), marks=EXTRA)


def _slots() -> Iterator[Case]:
    for kind, shape in LARGE.items():
        for slots in (64, 256, 1024, 4096, 16384):
            sized = replace(shape, steps=16, slots=slots)
            yield _any_shape("slots", f"{kind}-{slots}-slots", sized, EXTRA)


def _scaling() -> Iterator[Case]:
    for kind, shape in LARGE.items():
        base = replace(shape, batch=2, steps=8, slots=65536)  # 32 MiB: beyond most CPU caches
        grown = {"slots": replace(base, slots=10 * base.slots), "steps": replace(base, steps=80)}
        for axis, shape in grown.items():
            yield Case(
                "scaling",
                f"{kind}-tenfold-{axis}",
                Sequence(shape),
                (Goal("tenth", 1 / 11),),  # linear, with 10% for noise
                baselines=(),
                variants={"tenth": Sequence(base)},
                marks=EXTRA,
            )


def random_cases(count: int, seed: int) -> list[Case]:
    rng = random.Random(seed)
    return [_any_shape("random", f"random-{seed}-{i}", Shape.draw(rng)) for i in range(count)]


def fixed_cases() -> list[Case]:
    tables = [_headline, _other_shapes, _masks, _other_interfaces, _functions, _slots, _scaling]
    tables.append(_changed)
    if ON_GPU or TINY:
        tables.append(_bandwidth)
    return [case for table in tables for case in table()]
