"""Turning a case and a contender's name into something to call."""

import importlib.util
from dataclasses import replace

import torch

from bench import floors
from bench.cases import Case
from bench.goals import GRAPH, PLAIN
from bench.plain.pytorch import PyTorch, Result, Run
from bench.settings import ON_GPU, TINY
from bench.workloads import Workload

FLOORS = {"products": floors.matrix_products, "device-copy": floors.device_copy}


def available(case: Case) -> dict[str, tuple[str, ...]]:
    """The case's contenders that can run here, each with its pytest markers."""
    marks = dict.fromkeys(["tritonmem", *case.variants, *case.baselines], case.marks)
    marks |= dict.fromkeys(case.extra_baselines, (*case.marks, "extra"))
    if "jax" in marks:
        marks["jax"] = tuple(mark for mark in marks["jax"] if mark != "quick")
    if ON_GPU or not importlib.util.find_spec("jax"):
        marks.pop("jax", None)
    if TINY:
        marks.pop("compiled", None)
    if ON_GPU:
        marks |= {name + GRAPH: marks[name] for name in ("tritonmem", *PLAIN) if name in marks}
    return marks


def does_the_work(name: str) -> bool:
    """Whether the contender computes what the case asks for, rather than a point of comparison."""
    return name.removesuffix(GRAPH) in ("tritonmem", *PLAIN)


def sized(workload: Workload) -> Workload:
    return replace(workload, shape=workload.shape.shrunk()) if TINY else workload


def build_for(case: Case, name: str) -> Run:
    if name in case.variants:
        return build(sized(case.variants[name]), "tritonmem")
    return build(sized(case.workload), name)


def build(workload: Workload, name: str) -> Run:
    if name.endswith(GRAPH):
        return CudaGraph(build(workload, name.removesuffix(GRAPH)))
    torch.manual_seed(0)
    if name in FLOORS:
        return FLOORS[name](workload.shape)
    if name == "tritonmem":
        return workload.tritonmem()
    if name == "jax":
        from bench.plain.xla import Jax

        return workload.plain(Jax())
    return workload.plain(PyTorch(compiled={"eager": False, "compiled": True}[name]))


class CudaGraph:
    """All of a run, backward pass included, captured once and replayed at each call."""

    def __init__(self, run: Run) -> None:
        self.run = run  # owns the tensors that the graph reads
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):  # compiling and cuBLAS's set-up cannot be captured
                run()
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.result = run()

    def __call__(self) -> Result:
        self.graph.replay()
        return self.result
