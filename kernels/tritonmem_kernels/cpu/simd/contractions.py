"""The three products that a tile takes part in.

`weights` and `out` are `[H,N]`, with the tile's part from `start`, and `directions` is `[H,W]`.
Four heads at a time share each load and store of the tile.
"""

from tritonmem_kernels.cpu.runtime.jit import Array, device
from tritonmem_kernels.cpu.simd.access import add_partial_dot, get, load, put, store
from tritonmem_kernels.cpu.simd.sums import first_row
from tritonmem_kernels.cpu.simd.vector import splat

AT_ONCE = 4


@device
def add_projections(out: Array, start: int, directions: Array, tile: Array) -> None:
    """`out += directions @ tileᵀ`: each slot's dot product with each direction."""
    width, grouped = len(tile), len(out) - len(out) % AT_ONCE
    for h in range(0, grouped, AT_ONCE):
        a, b = load(out[h], start), load(out[h + 1], start)
        c, d = load(out[h + 2], start), load(out[h + 3], start)
        for w in range(width):
            slots = get(tile, w)
            a += slots * directions[h, w]
            b += slots * directions[h + 1, w]
            c += slots * directions[h + 2, w]
            d += slots * directions[h + 3, w]
        store(out[h], start, a)
        store(out[h + 1], start, b)
        store(out[h + 2], start, c)
        store(out[h + 3], start, d)
    for h in range(grouped, len(out)):
        even, odd = load(out[h], start), splat(0.0)
        for w in range(0, width - 1, 2):
            even += get(tile, w) * directions[h, w]
            odd += get(tile, w + 1) * directions[h, w + 1]
        if width % 2:
            even += get(tile, width - 1) * directions[h, width - 1]
        store(out[h], start, even + odd)


@device
def add_outer(target: Array, source: Array, weights: Array, start: int, directions: Array) -> None:
    """`target = source + weightsᵀ @ directions`, with at least one head or `target is source`."""
    grouped = len(directions) - len(directions) % AT_ONCE
    for h in range(0, grouped, AT_ONCE):
        a, b = load(weights[h], start), load(weights[h + 1], start)
        c, d = load(weights[h + 2], start), load(weights[h + 3], start)
        for w in range(len(target)):
            slots = get(source, w) + a * directions[h, w] + b * directions[h + 1, w]
            put(target, w, slots + c * directions[h + 2, w] + d * directions[h + 3, w])
        source = target
    for h in range(grouped, len(directions)):
        a = load(weights[h], start)
        for w in range(len(target)):
            put(target, w, get(source, w) + a * directions[h, w])
        source = target


@device
def add_weighted_slots(sums: Array, weights: Array, start: int, tile: Array) -> None:
    """`sums += weights @ tile`, in partial sums."""
    first, grouped = first_row(start, len(tile)), len(sums) - len(sums) % AT_ONCE
    for h in range(0, grouped, AT_ONCE):
        a, b = load(weights[h], start), load(weights[h + 1], start)
        c, d = load(weights[h + 2], start), load(weights[h + 3], start)
        for w in range(len(tile)):
            slots = get(tile, w)
            add_partial_dot(sums[h], first + w, slots, a)
            add_partial_dot(sums[h + 1], first + w, slots, b)
            add_partial_dot(sums[h + 2], first + w, slots, c)
            add_partial_dot(sums[h + 3], first + w, slots, d)
    for h in range(grouped, len(sums)):
        a = load(weights[h], start)
        for w in range(len(tile)):
            add_partial_dot(sums[h], first + w, get(tile, w), a)
