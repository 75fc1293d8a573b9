"""Teaches Numba a value of 16 float32 lanes, with arithmetic, comparisons and masks.

Loops that LLVM vectorises by itself fall back to scalar code at the first gather, sum or early exit.
These values are LLVM vectors from the start: one AVX-512 register, two of AVX2 or four of NEON.
A plain number stands for 16 copies of itself wherever lanes are expected.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

WIDTH = 16

# For annotations. Both exist only inside compiled code.
Lanes: TypeAlias = Any
Mask: TypeAlias = Any  # one truth value per lane

FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
TRUTHS = ir.VectorType(ir.IntType(1), WIDTH)


class LanesType(types.Type):
    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.unsafe if isinstance(other, types.Number) else None


class MaskType(types.Type):
    pass


LANES, MASK = LanesType("Lanes"), MaskType("Mask")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))
register_model(MaskType)(lambda manager, kind: models.PrimitiveModel(manager, kind, TRUTHS))


def repeated(builder: Any, value: Any) -> Any:
    """The LLVM vector with `value` in every lane."""
    empty = ir.VectorType(value.type, WIDTH)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, INTEGERS(None))


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(get_or_insert_function(builder.module, kind, name), values)


@lower_cast(types.Number, LanesType)
def _broadcast(context: Any, builder: Any, source: Any, _: Any, value: Any) -> Any:
    return repeated(builder, context.cast(builder, value, source, types.float32))


def _define_binary(function: Any, signature: Any, emit: Callable[..., Any]) -> None:
    operand = signature.args[0]
    type_callable(function)(lambda _: lambda a, b: signature if operand in (a, b) else None)
    lower_builtin(function, operand, operand)(lambda _, builder, __, values: emit(builder, *values))


def _define_unary(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a: LANES if a == LANES else None)
    lower_builtin(function, LANES)(lambda _, builder, __, values: emit(builder, *values))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # "contract" lets a product and a sum fuse, and allows nothing else.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define_binary(getattr(operator, _prefix + _name), LANES(LANES, LANES), _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_binary(getattr(operator, _name), MASK(LANES, LANES), _comparison(_symbol))
for _function in (operator.and_, operator.iand):
    _define_binary(_function, MASK(MASK, MASK), lambda builder, a, b: builder.and_(a, b))
_define_unary(operator.neg, lambda builder, a: builder.fneg(a))
_define_unary(abs, lambda builder, a: call_llvm(builder, "llvm.fabs.v16f32", FLOATS, a))


def _emitting(signature: Any, emit: Callable[..., Any]) -> Any:
    """What `intrinsic` wants, from `emit(builder, *values)`."""
    return signature, lambda _, builder, __, values: emit(builder, *values)


@intrinsic
def lanes(_: Any, number: Any) -> Any:
    return _emitting(LANES(LANES), lambda builder, a: a)


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0, 1, ..., 15."""
    return _emitting(LANES(), lambda builder: FLOATS([float(lane) for lane in range(WIDTH)]))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return _emitting(LANES(MASK, LANES, LANES), lambda builder, *values: builder.select(*values))


def _pick(symbol: str) -> Any:
    return _emitting(
        LANES(LANES, LANES), lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)
    )


@intrinsic
def at_most(_: Any, value: Any, limit: Any) -> Any:
    """The smaller of the two; `limit` if either is NaN."""
    return _pick("<")


@intrinsic
def at_least(_: Any, value: Any, limit: Any) -> Any:
    """The larger of the two; `limit` if either is NaN."""
    return _pick(">")


def _standard(name: str, arity: int) -> Any:
    return _emitting(
        LANES(*[LANES] * arity),
        lambda builder, *values: call_llvm(builder, f"llvm.{name}.v16f32", FLOATS, *values),
    )


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _standard("sqrt", 1)


@intrinsic
def floor(_: Any, value: Any) -> Any:
    return _standard("floor", 1)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded alike wherever it is inlined."""
    return _standard("fmuladd", 3)


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Any:
    """2^exponent for whole exponents from -126 to 127; -127 gives zero and 128 infinity."""

    def emit(builder: Any, a: Any) -> Any:
        biased = builder.add(builder.fptosi(a, INTEGERS), INTEGERS([127] * WIDTH))
        return builder.bitcast(builder.shl(biased, INTEGERS([23] * WIDTH)), FLOATS)

    return _emitting(LANES(LANES), emit)


@intrinsic
def exponent_of(_: Any, value: Any) -> Any:
    """floor(log2(value)) for positive values."""

    def emit(builder: Any, a: Any) -> Any:
        biased = builder.lshr(builder.bitcast(a, INTEGERS), INTEGERS([23] * WIDTH))
        return builder.sitofp(builder.sub(biased, INTEGERS([127] * WIDTH)), FLOATS)

    return _emitting(LANES(LANES), emit)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """The integer whose bit i is lane i of `mask`."""
    return _emitting(
        types.int64(MASK),
        lambda builder, a: builder.zext(builder.bitcast(a, ir.IntType(WIDTH)), ir.IntType(64)),
    )


@intrinsic
def lowest_bit(_: Any, number: Any) -> Any:
    """The position of the lowest set bit of a nonzero integer."""
    return _emitting(types.int64(types.int64), lambda builder, a: builder.cttz(a, ir.IntType(1)(1)))


@intrinsic
def bit_count(_: Any, number: Any) -> Any:
    return _emitting(types.int64(types.int64), lambda builder, a: builder.ctpop(a))
