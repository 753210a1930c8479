"""`erase_add` and `lrua_write`."""

import torch
from torch import Tensor

from tritonmem_kernels.cpu.formulas import erase_add as ntm
from tritonmem_kernels.cpu.formulas import lrua_write as lrua
from tritonmem_kernels.cpu.moves import contiguous
from tritonmem_kernels.cpu.runtime.arguments import Scratch
from tritonmem_kernels.cpu.runtime.jit import Array
from tritonmem_kernels.cpu.runtime.kernel import Kernel
from tritonmem_kernels.cpu.runtime.recording import new_empty
from tritonmem_kernels.cpu.simd.rows import copy_rows, fill, fill_rows
from tritonmem_kernels.cpu.simd.sums import clear_sums, finish_sums, scratch_for_sums
from tritonmem_kernels.cpu.simd.tiles import load_tile, store_tile
from tritonmem_kernels.cpu.simd.vector import BLOCK, LANES


@Kernel
def _erase_add(
    b: int, out: Array, memory: Array, weights: Array, erase: Array, add: Array, tile: Array
) -> None:
    for start in range(0, memory.shape[1], LANES):
        load_tile(tile, memory[b], start)
        ntm.erase_add(tile, tile, weights[b], start, erase[b], add[b])
        store_tile(out[b], start, tile)


@Kernel
def _erase_add_backward(
    b: int, grads: tuple, grad_out: Array, inputs: tuple, tiles: Array, stages: Array, sums: Array
) -> None:
    grad_memory, grad_weights, grad_erase, grad_add = grads
    memory, weights, erase, add = inputs
    tile, grad_tile = tiles[0], tiles[1]
    erase_sums, add_sums = sums[: len(sums) // 2], sums[len(sums) // 2 :]
    clear_sums(sums)
    fill_rows(grad_weights[b], 0.0)
    for start in range(0, memory.shape[1], LANES):
        load_tile(tile, memory[b], start)
        load_tile(grad_tile, grad_out[b], start)
        ntm.erase_add_backward(
            grad_tile,
            grad_weights[b],
            erase_sums,
            add_sums,
            tile,
            weights[b],
            start,
            erase[b],
            add[b],
            stages,
        )
        store_tile(grad_memory[b], start, grad_tile)
    finish_sums(grad_erase[b], erase_sums, False)
    finish_sums(grad_add[b], add_sums, False)


def erase_add(memory: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> tuple[Tensor]:
    batch, heads, width = erase.shape
    out, work = new_empty(memory, memory.shape), memory.numel() * (3 * heads + 8)
    _erase_add(batch, work, out, memory, contiguous(weights), erase, add, Scratch(width, LANES))
    return (out,)


def erase_add_backward(
    grad_out: Tensor, memory: Tensor, weights: Tensor, erase: Tensor, add: Tensor
) -> tuple[Tensor, ...]:
    batch, heads, width = erase.shape
    inputs, work = (memory, contiguous(weights), erase, add), memory.numel() * (8 * heads + 12)
    grads = tuple([new_empty(x, x.shape) for x in inputs])
    scratch = (
        Scratch(2, width, LANES),
        Scratch(heads - 1, BLOCK, LANES),
        scratch_for_sums(2 * heads, memory.shape[1], width),
    )
    _erase_add_backward(batch, work, grads, grad_out, inputs, *scratch)
    return grads


@Kernel
def _lrua_write(
    b: int, outputs: tuple, inputs: tuple, least: Array, candidates: Array, tile: Array
) -> None:
    out, write_weights = outputs
    memory, usage, read_weights, values, gate = inputs
    lrua.find_least_used(least[b], usage[b], candidates)
    for start in range(0, memory.shape[1], LANES):
        load_tile(tile, memory[b], start)
        lrua.lrua_write(
            tile, write_weights[b], tile, least[b], read_weights[b], start, values[b], gate[b]
        )
        store_tile(out[b], start, tile)


@Kernel
def _lrua_write_backward(
    b: int,
    grads: tuple,
    grad_outputs: tuple,
    inputs: tuple,
    least: Array,
    candidates: Array,
    grad_tile: Array,
    sums: Array,
    grad_written: Array,
) -> None:
    grad_memory, grad_weights, grad_values, grad_gate = grads
    grad_out, grad_write_weights = grad_outputs
    _, usage, read_weights, values, gate = inputs
    lrua.find_least_used(least[b], usage[b], candidates)
    clear_sums(sums)
    fill(grad_gate[b], 0.0)
    copy_rows(grad_written, grad_write_weights[b])
    for start in range(0, usage.shape[1], LANES):
        load_tile(grad_tile, grad_out[b], start)
        lrua.lrua_write_backward(
            grad_tile,
            grad_weights[b],
            sums,
            grad_gate[b],
            grad_written,
            least[b],
            read_weights[b],
            start,
            values[b],
            gate[b],
        )
        store_tile(grad_memory[b], start, grad_tile)
    finish_sums(grad_values[b], sums, False)


def _lrua_arguments(
    memory: Tensor, usage: Tensor, read_weights: Tensor, values: Tensor, gate: Tensor
) -> tuple:
    inputs = memory, contiguous(usage), contiguous(read_weights), values, gate
    _, slots, width = memory.shape
    least = new_empty(gate, gate.shape, torch.int64)
    return inputs, least, Scratch(slots), Scratch(width, LANES)


def lrua_write(*inputs: Tensor) -> tuple[Tensor, ...]:
    memory, _, read_weights, _, _ = inputs
    batch, heads, _ = read_weights.shape
    outputs = new_empty(memory, memory.shape), new_empty(memory, read_weights.shape)
    _lrua_write(batch, memory.numel() * (heads + 8), outputs, *_lrua_arguments(*inputs))
    return outputs


def lrua_write_backward(
    grad_out: Tensor, grad_write_weights: Tensor, *inputs: Tensor
) -> tuple[Tensor, ...]:
    memory, _, read_weights, values, gate = inputs
    batch, heads, width = values.shape
    grads = tuple([new_empty(x, x.shape) for x in (memory, read_weights, values, gate)])
    _lrua_write_backward(
        batch,
        memory.numel() * (2 * heads + 8),
        grads,
        (grad_out, grad_write_weights),
        *_lrua_arguments(*inputs),
        scratch_for_sums(heads, memory.shape[1], width),
        Scratch(heads, memory.shape[1]),
    )
    return grads
