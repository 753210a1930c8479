"""Reading a tile: `weights @ memory`."""

from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.simd.access import load, store
from tritonmem_kernels.cpu.simd.tiles import add_outer, add_weighted_slots, project


@device
def read(sums: Array, weights: Array, start: int, tile: Array) -> None:
    """Add the tile's share to the partial reads `sums [R,W,BLOCK]`."""
    for head in range(len(sums)):
        add_weighted_slots(sums[head], tile, load(weights[head], start))


@device
def read_backward_weights(grad_weights: Array, grad_reads: Array, start: int, tile: Array) -> None:
    for head in range(len(grad_reads)):
        grad = grad_weights[head]
        store(grad, start, load(grad, start) + project(tile, grad_reads[head]))


@device
def read_backward_memory(grad_tile: Array, grad_reads: Array, weights: Array, start: int) -> None:
    for head in range(len(grad_reads)):
        add_outer(grad_tile, grad_tile, load(weights[head], start), grad_reads[head])
