"""Times every case of `cases.py`: one test per case and contender."""

import functools

import pytest

from bench.cases import fixed_cases, random_cases
from bench.contenders import available, sized
from bench.floors import traffic_bytes
from bench.race import race
from bench.settings import ON_GPU

race_once = functools.lru_cache(maxsize=1)(race)


def pytest_generate_tests(metafunc):
    option = metafunc.config.option
    cases = fixed_cases() + random_cases(option.random_shapes, option.shape_seed)
    entries = [
        pytest.param(
            case, name, id=f"{case.name}-{name}", marks=[getattr(pytest.mark, x) for x in marks]
        )
        for case in cases
        for name, marks in available(case).items()
    ]
    metafunc.parametrize(("case", "contender"), entries)


def selected_contenders(session, case):
    """Those that `-k` and `-m` left in, so that nothing else is compiled."""
    calls = [item.callspec.params for item in session.items if item.originalname == "test_time"]
    return tuple(call["contender"] for call in calls if call["case"] is case)


def test_time(request, record, case, contender):
    names = selected_contenders(request.session, case)
    outcome = race_once(case, names, request.config.option.turns)[contender]
    if outcome.error:
        raise outcome.error
    workload = sized(case.workload)
    record(
        case.section,
        case.name,
        contender,
        outcome.seconds,
        outcome.peak_bytes,
        sizes=workload.describe(),
        kind=workload.shape.kind,
        slots=workload.shape.slots,
        goals=case.gpu_goals if ON_GPU else case.cpu_goals,
        traffic_bytes=traffic_bytes(workload.shape) if "device-copy" in case.baselines else None,
    )
