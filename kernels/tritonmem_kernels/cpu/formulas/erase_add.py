"""The NTM's write to one tile."""

from tritonmem_kernels.cpu.runtime.jit import Array, Vector, device, inlined
from tritonmem_kernels.cpu.simd.access import add_partial_dot, get, load, put, store
from tritonmem_kernels.cpu.simd.contractions import add_outer, add_projections, add_weighted_slots
from tritonmem_kernels.cpu.simd.sums import first_row
from tritonmem_kernels.cpu.simd.tiles import look_ahead
from tritonmem_kernels.cpu.simd.vector import BLOCK


@inlined
def _erased(slots: Vector, weights: Vector, erase: float) -> Vector:
    return slots * (1.0 - weights * erase)


@inlined
def _erase(target: Array, source: Array, weights: Vector, erase: Array) -> None:
    for w in range(len(target)):
        put(target, w, _erased(get(source, w), weights, erase[w]))


@device
def erase_add(
    target: Array, source: Array, weights: Array, start: int, erase: Array, add: Array
) -> None:
    """`target` may be `source`. `weights [H,N]` has the tile's part from `start`."""
    last = len(weights) - 1
    for head in range(last):
        _erase(target, source, load(weights[head], start), erase[head])
        source = target
    # The last erase and the first add share a pass, which is the only one with a single head.
    last_weights = load(weights[last], start)
    for w in range(len(target)):
        look_ahead(target, w)
        erased = _erased(get(source, w), last_weights, erase[last, w])
        put(target, w, erased + last_weights * add[last, w])
    if last:
        add_outer(target, target, weights, start, add[:last])


@inlined
def _erase_backward(
    grad_tile: Array,
    grad_weights: Array,
    sums: Array,
    tile: Array,
    weights: Array,
    start: int,
    erase: Array,
    stages: Array,
) -> None:
    """The heads are undone last to first.

    What each one erased is rebuilt in `stages`, as dividing by 1 − w·e would fail at zero.
    """
    heads, source = len(weights), tile
    for head in range(heads - 1):
        _erase(stages[head, : len(tile)], source, load(weights[head], start), erase[head])
        source = stages[head]
    for head in range(heads - 1, -1, -1):
        source = stages[head - 1] if head else tile
        head_weights, grad_head = load(weights[head], start), load(grad_weights[head], start)
        negated = 0.0 - head_weights
        for w in range(len(tile)):
            grad_slots, amount = get(grad_tile, w), erase[head, w]
            grad_kept = grad_slots * get(source, w)
            grad_head -= grad_kept * amount
            add_partial_dot(sums[head], w, grad_kept, negated)
            put(grad_tile, w, _erased(grad_slots, head_weights, amount))
        store(grad_weights[head], start, grad_head)


@device
def erase_add_backward(
    grad_tile: Array,
    grad_weights: Array,
    erase_sums: Array,
    add_sums: Array,
    tile: Array,
    weights: Array,
    start: int,
    erase: Array,
    add: Array,
    stages: Array,
) -> None:
    """Turn the new tile's gradient into the old one's, and add to the other three.

    `stages [H − 1,BLOCK,LANES]` is scratch.
    """
    add_projections(grad_weights, start, add, grad_tile)
    add_weighted_slots(add_sums, weights, start, grad_tile)
    first = first_row(start, len(tile))
    # With several heads, a few columns at a time keep the stages in the first-level cache.
    columns = BLOCK if len(weights) > 1 else len(tile)
    for w in range(0, len(tile), columns):
        part = slice(w, w + columns)
        _erase_backward(
            grad_tile[part],
            grad_weights,
            erase_sums[:, first + w :],
            tile[part],
            weights,
            start,
            erase[:, part],
            stages,
        )
