"""The time loop, compiled. Rows are independent, so threads never wait for each other in it."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tritonmem_kernels import loop
from tritonmem_kernels.cpu import time_loop
from tritonmem_kernels.cpu.formulas.cell import cell, cell_backward
from tritonmem_kernels.cpu.product import MULTIPLY_ADDS_PER_WORK, multiply, pack, product
from tritonmem_kernels.cpu.runtime.jit import Array, device, inlined
from tritonmem_kernels.cpu.runtime.launch import Kernel
from tritonmem_kernels.cpu.runtime.pool import new_buffer as new_empty
from tritonmem_kernels.cpu.simd.access import load, store
from tritonmem_kernels.cpu.simd.vector import LANES, where

__all__ = ["backward", "forward", "multiply", "new_empty", "pack"]

_loop_forward, _loop_backward = device(time_loop.forward), device(time_loop.backward)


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
def _no_step(memory: Any, t: int, rows: slice) -> None:
    pass


@inlined
def _no_replay(memory: Any, start: int, stop: int, rows: slice) -> None:
    pass


@functools.cache
def _forward_kernels(step: Callable) -> tuple[Kernel, Kernel]:
    def step_forward(b: int, memory: Any) -> None:
        step(memory, 0, slice(b, b + 1))

    def scan_forward(index: int, group: int, controller: loop.Controller, memory: Any) -> None:
        rows = _rows(index, group, controller)
        _loop_forward(product, _add_masked, cell, step, controller, memory, rows)

    return Kernel(step_forward, step.__module__), Kernel(scan_forward, step.__module__)


@functools.cache
def _backward_kernels(step: Callable, replay: Callable) -> tuple[Kernel, Kernel]:
    def step_backward(b: int, memory: Any) -> None:
        replay(memory, 0, 1, slice(b, b + 1))
        step(memory, 0, slice(b, b + 1))

    def scan_backward(
        index: int, group: int, controller: loop.Controller, gradients: loop.Gradients, memory: Any
    ) -> None:
        rows = _rows(index, group, controller)
        _loop_backward(
            product, _add_masked, cell_backward, step, replay, controller, gradients, memory, rows
        )

    return Kernel(step_backward, step.__module__), Kernel(scan_backward, step.__module__)


def forward(controller: loop.Controller | None, memory: Any) -> None:
    kernels = _forward_kernels(_no_step if memory is None else memory.step)
    _launch(kernels, controller, memory)


def backward(
    controller: loop.Controller | None, gradients: loop.Gradients | None, memory: Any
) -> None:
    functions = (_no_step, _no_replay) if memory is None else (memory.step, memory.replay)
    _launch(_backward_kernels(*functions), controller, memory, gradients)


def _launch(
    kernels: tuple[Kernel, Kernel], controller: loop.Controller | None, memory: Any, *gradients: Any
) -> None:
    one_step, whole_scan = kernels
    if controller is None:
        one_step(memory.batch, memory.batch * memory.row_work, memory.arguments(1))
        return
    steps, batch, _ = controller.interface.shape
    weights = controller.interface_weight.numel() + sum(x.weight.numel() for x in controller.layers)
    group = _group_size(batch, weights, 0 if memory is None else memory.row_size)
    work = (
        steps
        * batch
        * (weights // MULTIPLY_ADDS_PER_WORK + (0 if memory is None else memory.row_work))
    )
    arguments = 0 if memory is None else memory.arguments(group)
    whole_scan(-(-batch // group), work, group, controller, *gradients, arguments)


def _group_size(batch: int, weights: int, row_size: int) -> int:
    """Rows that go through the sequence together: they share the weights, but also the cache."""
    largest = max(1, min(weights // (2 * row_size + 1), 32))
    threads = torch.get_num_threads()
    groups = -(-batch // (largest * threads)) * threads
    return -(-batch // groups)
