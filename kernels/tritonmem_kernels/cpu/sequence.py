"""The time loop, compiled. Rows are independent, so threads never wait for each other in it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tritonmem_kernels import loop
from tritonmem_kernels.cpu import time_loop
from tritonmem_kernels.cpu.formulas.cell import cell, cell_backward
from tritonmem_kernels.cpu.product import MULTIPLY_ADDS_PER_WORK, product, take_ahead
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array, device, inlined, merged
from tritonmem_kernels.cpu.runtime.kernel import Kernel
from tritonmem_kernels.cpu.runtime.prepared import prepare
from tritonmem_kernels.cpu.runtime.recording import new_buffer
from tritonmem_kernels.cpu.simd.access import load, store
from tritonmem_kernels.cpu.simd.vector import LANES, where

_loop_forward, _loop_backward = merged(time_loop.forward), merged(time_loop.backward)
_FIRST_STEP = torch.zeros(1, dtype=torch.int64, device="cpu")


@device
def _add_masked(out: Array, x: Array, mask: Array) -> None:
    for b in range(len(out)):
        for i in range(0, out.shape[1], LANES):
            factor = load(mask[b], i)
            store(out[b], i, load(out[b], i) + where(factor == 0.0, 0.0, load(x[b], i) * factor))


@inlined
def _rows(index: int, group: int, controller: loop.Controller) -> slice:
    return slice(index * group, min((index + 1) * group, controller.interface.shape[1]))


@inlined
def _no_step(memory: Any, t: int, b: int) -> None:
    pass


@functools.cache
def _step_kernel(step: Callable) -> Kernel:
    def one_step(b: int, clock: Array, memory: Any) -> None:
        step(memory, clock[0], b)

    return Kernel(one_step, f"{step.__module__}.{step.__name__}")


@functools.cache
def _forward_kernel(step: Callable) -> Kernel:
    def scan_forward(index: int, group: int, controller: loop.Controller, memory: Any) -> None:
        rows = _rows(index, group, controller)
        _loop_forward(product, _add_masked, cell, step, controller, memory, rows)

    return Kernel(scan_forward, step.__module__)


@functools.cache
def _backward_kernel(step: Callable) -> Kernel:
    def scan_backward(
        index: int, group: int, controller: loop.Controller, gradients: loop.Gradients, memory: Any
    ) -> None:
        rows = _rows(index, group, controller)
        _loop_backward(
            product, _add_masked, cell_backward, step, controller, gradients, memory, rows
        )

    return Kernel(scan_backward, step.__module__)


def forward(controller: loop.Controller | None, memory: Any) -> None:
    if controller and len(controller.interface) == 1 and not len(controller.masks[0]):
        # The loop gives a row to one thread. A single step's first product need not wait for it.
        first, *rest = controller.layers
        weight = take_ahead(first.gates[0], first.seen[0], first.weight)
        controller = controller._replace(layers=[first._replace(weight=weight), *rest])
    _scan(_forward_kernel, controller, memory)


def backward(
    controller: loop.Controller | None, gradients: loop.Gradients | None, memory: Any
) -> None:
    _scan(_backward_kernel, controller, memory, gradients)


def start(
    plan: Callable, tensors: Sequence[Any], *settings: Any
) -> tuple[list[Any], Callable[[int], None]]:
    clock = torch.zeros(1, dtype=torch.int64, device="cpu")
    program, given = prepare(_stepwise, [*tensors, clock], (plan, *settings), lasting=True)
    results, now = program.allocate(given), clock.numpy()

    def step(t: int) -> None:
        now[0] = t
        program.launch(given)

    return results, step


def _stepwise(tensors: Sequence[Any], plan: Callable, *settings: Any) -> list[Any]:
    *given, clock = tensors
    results, memory = plan(given, *settings)
    _take_step(memory, clock, lambda *shape: new_buffer(clock, (memory.batch, *shape)))
    return results


def _take_step(memory: Any, clock: Tensor, for_rows: Callable) -> None:
    work = memory.batch * memory.row_work
    _step_kernel(memory.step)(memory.batch, work, clock, memory.arrays(for_rows))


def _scan(kernel: Callable, controller: loop.Controller | None, memory: Any, *rest: Any) -> None:
    if controller is None:
        _take_step(memory, _FIRST_STEP, functools.partial(Scratch, 1))
        return
    steps, batch, _ = controller.interface.shape
    weights = controller.interface_weight.size + sum(x.weight.size for x in controller.layers)
    step, size, work = (
        (memory.step, memory.row_size, memory.row_work) if memory else (_no_step, 0, 0)
    )
    group = _group_size(batch, weights, size)
    work = steps * batch * (work + weights // MULTIPLY_ADDS_PER_WORK)
    arrays = memory.arrays(functools.partial(Scratch, group)) if memory else 0
    kernel(step)(-(-batch // group), work, group, controller, *rest, arrays)


def _group_size(batch: int, weights: int, row_size: int) -> int:
    """Rows that go through the sequence together: they share the weights, but also the cache."""
    largest = max(1, min(weights // (2 * row_size + 1), 32))
    threads = torch.get_num_threads()
    groups = -(-batch // (largest * threads)) * threads
    return -(-batch // groups)
