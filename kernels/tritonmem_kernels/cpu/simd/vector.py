"""A SIMD vector of float32 for Numba, with arithmetic and comparisons.

Spelling vectors out makes the speed independent of LLVM's loop vectoriser, needs no fast-math
flag that could lose a NaN, and treats a row's last slots exactly like the others.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

BLOCK = 16
# Several registers' worth, so that consecutive instructions do not wait for each other.
LANES = 4 * BLOCK if "+avx512f" in _FEATURES else BLOCK

FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_MANTISSA_BITS = 23


class _VectorType(types.Type):
    def __init__(self, name: str, element: ir.Type) -> None:
        super().__init__(name)
        self.element = element


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(kind.element, LANES))


vector = _VectorType("tritonmem_vector", ir.FloatType())
_mask = _VectorType("tritonmem_mask", ir.IntType(1))


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, ir.IntType(32)(0))
    return shuffle(builder, single, single, [0] * lanes)


def call_llvm(builder: Any, name: str, result: ir.Type, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments, **flags)


def _sum_lanes(builder: Any, value: Any) -> Any:
    name, zero = f"vector.reduce.fadd.v{value.type.count}f32", ir.FloatType()(-0.0)
    return call_llvm(builder, name, ir.FloatType(), zero, value, fastmath=("reassoc",))


def _lower(emit: Callable) -> Callable:
    """Call `emit(builder, *vectors)`, with numbers broadcast."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [
            value
            if isinstance(kind, _VectorType)
            else broadcast(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return generate


def _define_operator(function: Callable, result: types.Type, emit: Callable) -> None:
    @type_callable(function)
    def _(context: Any) -> Callable:
        def typer(left: Any, right: Any) -> Any:
            fits = all(x == vector or isinstance(x, types.Number) for x in (left, right))
            return result if fits and vector in (left, right) else None

        return typer

    for operands in (vector, vector), (vector, types.Number), (types.Number, vector):
        lower_builtin(function, *operands)(_lower(emit))


def _arithmetic(instruction: str) -> Callable:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


def _comparison(relation: str) -> Callable:
    return lambda builder, a, b: builder.fcmp_ordered(relation, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), vector, _arithmetic(_instruction))
    _define_operator(getattr(operator, "i" + _name), vector, _arithmetic(_instruction))
for _name, _relation in {"lt": "<", "gt": ">", "eq": "=="}.items():
    _define_operator(getattr(operator, _name), _mask, _comparison(_relation))


def _unary(result: types.Type, emit: Callable) -> Any:
    return intrinsic(lambda typing_context, value: (result(value), _lower(emit)))


def _llvm(name: str, result: ir.Type) -> Callable:
    return lambda builder, value: call_llvm(builder, f"{name}.v{LANES}f32", result, value)


def _power_of_two(builder: Any, exponent: Any) -> Any:
    # Adding 1.5·2²³ leaves a small integer in the low bits, and is defined for a NaN too.
    biased = builder.bitcast(builder.fadd(exponent, FLOATS(1.5 * 2**23 + 127)), _INTEGERS)
    return builder.bitcast(builder.shl(biased, _INTEGERS(_MANTISSA_BITS)), FLOATS)


def _whole_exponent(builder: Any, value: Any) -> Any:
    bits_of_root_half = _INTEGERS(0x3F3504F3)
    above = builder.sub(builder.bitcast(value, _INTEGERS), bits_of_root_half)
    return builder.ashr(above, _INTEGERS(_MANTISSA_BITS))


def _mantissa(builder: Any, value: Any) -> Any:
    exponent = builder.shl(_whole_exponent(builder, value), _INTEGERS(_MANTISSA_BITS))
    return builder.bitcast(builder.sub(builder.bitcast(value, _INTEGERS), exponent), FLOATS)


splat = _unary(vector, lambda builder, value: value)
sqrt = _unary(vector, _llvm("sqrt", FLOATS))
rounded = _unary(vector, _llvm("rint", FLOATS))
power_of_two = _unary(vector, _power_of_two)  # of whole numbers from −126 to 127
# A positive x is 2^nearest_exponent(x) · mantissa_near_one(x), with the latter from √½ to √2.
nearest_exponent = _unary(
    vector, lambda builder, x: builder.sitofp(_whole_exponent(builder, x), FLOATS)
)
mantissa_near_one = _unary(vector, _mantissa)
counting_from = _unary(vector, lambda builder, x: builder.fadd(x, FLOATS(list(range(LANES)))))
total = _unary(types.float32, _sum_lanes)
largest = _unary(types.float32, _llvm("vector.reduce.fmax", ir.FloatType()))  # skips NaN
smallest = _unary(types.float32, _llvm("vector.reduce.fmin", ir.FloatType()))  # skips NaN


@intrinsic
def where(typing_context: Any, mask: Any, chosen: Any, other: Any) -> Any:
    return vector(mask, chosen, other), _lower(lambda builder, *values: builder.select(*values))
