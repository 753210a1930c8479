"""Moving vectors between registers and arrays, whose last axis must have unit stride.

`load` and `store` stop at the array's end. The other functions are for scratch of a known width.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from tritonmem_kernels.cpu.simd.vector import (
    BLOCK,
    FLOATS,
    LANES,
    broadcast,
    call_llvm,
    shuffle,
    vector,
)

_BLOCK_FLOATS = ir.VectorType(ir.FloatType(), BLOCK)
_FLOAT_BYTES = 4
_word, _int32 = ir.IntType(64), ir.IntType(32)


class _Array:
    """An array in code that is being generated."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.context, self.builder, self.data = context, builder, array.data
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.strides = cgutils.unpack_tuple(builder, array.strides)

    def address(self, index: list, kind: ir.VectorType) -> Any:
        builder = self.builder
        offset = builder.mul(index[-1], _word(_FLOAT_BYTES))
        for position, stride in zip(index[:-1], self.strides[:-1], strict=True):
            offset = builder.add(offset, builder.mul(position, stride))
        data = builder.bitcast(self.data, ir.IntType(8).as_pointer())
        return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())

    def whole_row(self, row: Any, kind: ir.VectorType) -> Any:
        if config.BOUNDSCHECK:
            cgutils.do_boundscheck(self.context, self.builder, row, self.shape[0], 0)
            cgutils.do_boundscheck(
                self.context, self.builder, _word(kind.count - 1), self.shape[1], 1
            )
        return self.address([row, _word(0)], kind)

    def _room(self, index: list) -> Any:
        """How many elements there are from `index` to the end of its row."""
        builder = self.builder
        if config.BOUNDSCHECK:
            strided = builder.icmp_signed("!=", self.strides[-1], _word(_FLOAT_BYTES))
            long = builder.icmp_signed(">", self.shape[-1], _word(1))
            negative = builder.icmp_signed("<", index[-1], _word(0))
            with builder.if_then(builder.or_(builder.and_(strided, long), negative)):
                self.context.call_conv.return_user_exc(builder, IndexError, ("bad vector access",))
        room = builder.sub(self.shape[-1], index[-1])
        for position, size in zip(index[:-1], self.shape[:-1], strict=True):
            room = builder.select(builder.icmp_unsigned("<", position, size), room, _word(0))
        return room

    def holds(self, index: list, count: int) -> Any:
        return self.builder.icmp_signed(">=", self._room(index), _word(count))

    def first_lanes(self, count: Any, lanes: int) -> Any:
        counts = broadcast(self.builder, self.builder.trunc(count, _int32), lanes)
        return self.builder.icmp_signed("<", counts.type(list(range(lanes))), counts)

    def load_masked(self, index: list, mask: Any, other: Any) -> Any:
        kind, alignment = other.type, _int32(_FLOAT_BYTES)
        name, address = f"masked.load.v{kind.count}f32.p0", self.address(index, kind)
        return call_llvm(self.builder, name, kind, address, alignment, mask, other)

    def load(self, index: list, other: Any) -> Any:
        builder, kind = self.builder, other.type
        address, room = self.address(index, kind), self._room(index)
        with builder.if_else(self.holds(index, kind.count)) as (whole, part):
            with whole:
                branches = [(builder.load(address, align=_FLOAT_BYTES), builder.block)]
            with part:
                value = self.load_masked(index, self.first_lanes(room, kind.count), other)
                branches.append((value, builder.block))
        result = builder.phi(kind)
        for value, block in branches:
            result.add_incoming(value, block)
        return result

    def store(self, index: list, value: Any) -> None:
        builder, lanes = self.builder, value.type.count
        address, room = self.address(index, value.type), self._room(index)
        with builder.if_else(self.holds(index, lanes)) as (whole, part):
            with whole:
                builder.store(value, address, align=_FLOAT_BYTES)
            with part:
                mask, name = self.first_lanes(room, lanes), f"masked.store.v{lanes}f32.p0"
                call_llvm(builder, name, ir.VoidType(), value, address, _int32(_FLOAT_BYTES), mask)


def _signature(result: Any, emit: Any, *kinds: Any) -> tuple:
    """`emit(builder, *arguments)` gets its arrays as `_Array`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            _Array(context, builder, kind, value) if isinstance(kind, types.Array) else value
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, *values)

    return result(*kinds), generate


@intrinsic
def load(typing_context: Any, row: Any, start: Any) -> Any:
    """`row[start : start + LANES]`, with zeros past the end."""

    def emit(builder: Any, row: _Array, start: Any) -> Any:
        return row.load([start], FLOATS(None))

    return _signature(vector, emit, row, types.int64)


@intrinsic
def load_or(typing_context: Any, row: Any, start: Any, other: Any) -> Any:
    """`row[start : start + LANES]`, with `other` past the end."""

    def emit(builder: Any, row: _Array, start: Any, other: Any) -> Any:
        return row.load([start], broadcast(builder, other))

    return _signature(vector, emit, row, types.int64, types.float32)


@intrinsic
def store(typing_context: Any, row: Any, start: Any, value: Any) -> Any:
    def emit(builder: Any, row: _Array, start: Any, value: Any) -> None:
        row.store([start], value)

    return _signature(types.void, emit, row, types.int64, vector)


@intrinsic
def get(typing_context: Any, tile: Any, row: Any) -> Any:
    """`tile[row]`, of an array `[·,LANES]`."""

    def emit(builder: Any, tile: _Array, row: Any) -> Any:
        return builder.load(tile.whole_row(row, FLOATS), align=_FLOAT_BYTES)

    return _signature(vector, emit, tile, types.int64)


@intrinsic
def put(typing_context: Any, tile: Any, row: Any, value: Any) -> Any:
    def emit(builder: Any, tile: _Array, row: Any, value: Any) -> None:
        builder.store(value, tile.whole_row(row, FLOATS), align=_FLOAT_BYTES)

    return _signature(types.void, emit, tile, types.int64, vector)


@intrinsic
def matrix(typing_context: Any, row: Any, start: Any, rows: Any, columns: Any) -> Any:
    """`row[start : start + rows · columns]` as a view `[rows,columns]`."""
    result = types.Array(types.float32, 2, "A")

    def emit(builder: Any, row: _Array, start: Any, rows: Any, columns: Any) -> Any:
        context, size = row.context, _word(_FLOAT_BYTES)
        if config.BOUNDSCHECK:
            end = builder.add(start, builder.mul(rows, columns))
            cgutils.do_boundscheck(context, builder, end, builder.add(row.shape[0], _word(1)), 0)
        view = context.make_array(result)(context, builder)
        data, strides = builder.gep(row.data, [start]), [builder.mul(columns, size), size]
        populate_array(view, data, [rows, columns], strides, size, meminfo=None)
        return view._getvalue()

    return _signature(result, emit, row, types.int64, types.int64, types.int64)


@intrinsic
def clear_partial_dot(typing_context: Any, sums: Any, row: Any) -> Any:
    def emit(builder: Any, sums: _Array, row: Any) -> None:
        builder.store(_BLOCK_FLOATS(None), sums.whole_row(row, _BLOCK_FLOATS), align=_FLOAT_BYTES)

    return _signature(types.void, emit, sums, types.int64)


@intrinsic
def add_partial_dot(typing_context: Any, sums: Any, row: Any, left: Any, right: Any) -> Any:
    """Add `left · right` to `sums[row]`, of an array `[·,BLOCK]`, without summing its lanes."""

    def emit(builder: Any, sums: _Array, row: Any, left: Any, right: Any) -> None:
        address = sums.whole_row(row, _BLOCK_FLOATS)
        value = builder.load(address, align=_FLOAT_BYTES)
        for start in range(0, LANES, BLOCK):
            parts = [shuffle(builder, x, x, range(start, start + BLOCK)) for x in (left, right)]
            value = call_llvm(builder, f"fmuladd.v{BLOCK}f32", _BLOCK_FLOATS, *parts, value)
        builder.store(value, address, align=_FLOAT_BYTES)

    return _signature(types.void, emit, sums, types.int64, vector, vector)


def _totals(builder: Any, rows: list) -> Any:
    """The sum of each of BLOCK vectors, as one vector."""
    while len(rows) > 1:  # each round halves the lanes that a row is spread over
        rows = [
            builder.fadd(*(shuffle(builder, a, b, range(i, 2 * BLOCK, 2)) for i in (0, 1)))
            for a, b in zip(rows[::2], rows[1::2], strict=True)
        ]
    return rows[0]


@intrinsic
def add_dots(typing_context: Any, out: Any, rows: Any, x: Any, start: Any) -> Any:
    """`out += rows @ x`, for the BLOCK of `rows [len(out),len(x)]` from `start`."""

    def emit(builder: Any, out: _Array, rows: _Array, x: _Array, start: Any) -> None:
        zeros, last = _BLOCK_FLOATS(None), builder.sub(rows.shape[0], _word(1))
        indices = [builder.add(start, _word(i)) for i in range(BLOCK)]
        indices = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in indices]
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in indices]
        with cgutils.for_range_slice(builder, _word(0), x.shape[0], _word(BLOCK)) as (column, _):
            mask = x.first_lanes(builder.sub(x.shape[0], column), BLOCK)
            part = x.load_masked([column], mask, zeros)
            for row, place in zip(indices, sums, strict=True):
                terms = rows.load_masked([row, column], mask, zeros), part, builder.load(place)
                builder.store(call_llvm(builder, f"fmuladd.v{BLOCK}f32", zeros.type, *terms), place)
        totals = _totals(builder, [*map(builder.load, sums)])
        out.store([start], builder.fadd(out.load([start], zeros), totals))

    return _signature(types.void, emit, out, rows, x, types.int64)


@intrinsic
def finish_dots(typing_context: Any, totals: Any, sums: Any, start: Any, adds: Any) -> Any:
    """Set BLOCK of `totals` from `start` to the sums of those rows of `sums`, or add to them."""

    def emit(builder: Any, totals: _Array, sums: _Array, start: Any, adds: Any) -> None:
        zeros = _BLOCK_FLOATS(None)
        rows = [sums.load([builder.add(start, _word(i)), _word(0)], zeros) for i in range(BLOCK)]
        base = builder.select(adds, totals.load([start], zeros), zeros)
        totals.store([start], builder.fadd(base, _totals(builder, rows)))

    return _signature(types.void, emit, totals, sums, types.int64, types.boolean)


def _transposed(builder: Any, rows: list) -> list:
    half = BLOCK // 2
    for _ in range(BLOCK.bit_length() - 1):  # each round interleaves the two halves
        rows = [
            shuffle(builder, a, b, (start + i // 2 + i % 2 * BLOCK for i in range(BLOCK)))
            for a, b in zip(rows[:half], rows[half:], strict=True)
            for start in (0, half)
        ]
    return rows


@intrinsic
def transpose_block(typing_context: Any, target: Any, source: Any, row: Any, column: Any) -> Any:
    """`target[column + j, row + i] = source[row + i, column + j]` for i and j below BLOCK.

    Places that `source` lacks count as zero, and places that `target` lacks are skipped.
    """

    def emit(builder: Any, target: _Array, source: _Array, row: Any, column: Any) -> None:
        reads = [[builder.add(row, _word(i)), column] for i in range(BLOCK)]
        writes = [[builder.add(column, _word(j)), row] for j in range(BLOCK)]
        fits = builder.and_(source.holds(reads[-1], BLOCK), target.holds(writes[-1], BLOCK))
        with builder.if_else(fits) as (whole, part):
            with whole:
                addresses = [source.address(index, _BLOCK_FLOATS) for index in reads]
                rows = [builder.load(address, align=_FLOAT_BYTES) for address in addresses]
                for index, value in zip(writes, _transposed(builder, rows), strict=True):
                    builder.store(value, target.address(index, _BLOCK_FLOATS), align=_FLOAT_BYTES)
            with part:
                rows = [source.load(index, _BLOCK_FLOATS(None)) for index in reads]
                for index, value in zip(writes, _transposed(builder, rows), strict=True):
                    target.store(index, value)

    return _signature(types.void, emit, target, source, types.int64, types.int64)


@intrinsic
def prefetch(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Ask for the cache line of `matrix[row, column]`, which need not exist."""

    def emit(builder: Any, matrix: _Array, row: Any, column: Any) -> None:
        address = matrix.address([row, column], _BLOCK_FLOATS)
        reading, second_level, data = _int32(0), _int32(2), _int32(1)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), address, reading, second_level, data)

    return _signature(types.void, emit, matrix, types.int64, types.int64)
