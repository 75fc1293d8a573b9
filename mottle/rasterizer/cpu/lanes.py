"""Teaches Numba a value of 16 float32 lanes, with arithmetic, comparisons and masks.

Loops that LLVM vectorises by itself fall back to scalar code at the first gather, sum or early exit.
These values are LLVM vectors from the start: one AVX-512 register, two of AVX2 or four of NEON.
A plain number stands for 16 copies of itself wherever lanes are expected.

A *half* is the same with 8 lanes. A loop that keeps a dozen sums fits the 16 registers of AVX2 only in halves.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

WIDTH, HALF_WIDTH = 16, 8

# For annotations. Both exist only inside compiled code.
Lanes: TypeAlias = Any
Mask: TypeAlias = Any  # one truth value per lane

FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class MaskType(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Mask{width}")
        self.width = width


class LanesType(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Lanes{width}")
        self.width = width

    @property
    def mask(self) -> MaskType:
        return MaskType(self.width)

    @property
    def floats(self) -> Any:
        return ir.VectorType(ir.FloatType(), self.width)

    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.unsafe if isinstance(other, types.Number) else None


LANES, HALF = LanesType(WIDTH), LanesType(HALF_WIDTH)
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.floats))
register_model(MaskType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.IntType(1), kind.width))
)


def kind_of(*operands: Any) -> LanesType:
    """Halves if any of these types is one, or a mask of one."""
    return HALF if {HALF, HALF.mask} & {*operands} else LANES


def integers(values: list[int]) -> Any:
    return ir.VectorType(ir.IntType(32), len(values))(values)


def repeated(builder: Any, value: Any, width: int = WIDTH) -> Any:
    """The LLVM vector with `value` in every lane."""
    empty = ir.VectorType(value.type, width)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, integers([0] * width))


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(get_or_insert_function(builder.module, kind, name), values)


@lower_cast(types.Number, LanesType)
def _broadcast(context: Any, builder: Any, source: Any, kind: Any, value: Any) -> Any:
    return repeated(builder, context.cast(builder, value, source, types.float32), kind.width)


def _call_standard(name: str) -> Callable[..., Any]:
    return lambda builder, a, *rest: call_llvm(builder, f"llvm.{name}.v{a.type.count}f32", a.type, a, *rest)


def _define_binary(function: Any, signature: Any, emit: Callable[..., Any]) -> None:
    operand = signature.args[0]
    type_callable(function)(lambda _: lambda a, b: signature if operand in (a, b) else None)
    lower_builtin(function, operand, operand)(lambda _, builder, __, values: emit(builder, *values))


def _define_unary(function: Any, kind: LanesType, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a: kind if a == kind else None)
    lower_builtin(function, kind)(lambda _, builder, __, values: emit(builder, *values))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # "contract" lets a product and a sum fuse, and allows nothing else.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _define_operators(kind: LanesType) -> None:
    mask = kind.mask
    for name, instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        for prefix in ("", "i"):
            _define_binary(getattr(operator, prefix + name), kind(kind, kind), _arithmetic(instruction))
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        _define_binary(getattr(operator, name), mask(kind, kind), _comparison(symbol))
    for function in (operator.and_, operator.iand):
        _define_binary(function, mask(mask, mask), lambda builder, a, b: builder.and_(a, b))
    _define_unary(operator.neg, kind, lambda builder, a: builder.fneg(a))
    _define_unary(abs, kind, _call_standard("fabs"))


_define_operators(LANES)
_define_operators(HALF)


def _emitting(signature: Any, emit: Callable[..., Any]) -> Any:
    """What `intrinsic` wants, from `emit(builder, *values)`."""
    return signature, lambda _, builder, __, values: emit(builder, *values)


@intrinsic
def lanes(_: Any, number: Any) -> Any:
    return _emitting(LANES(LANES), lambda builder, a: a)


@intrinsic
def half(_: Any, number: Any) -> Any:
    return _emitting(HALF(HALF), lambda builder, a: a)


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0, 1, ..., 15."""
    return _emitting(LANES(), lambda builder: FLOATS([float(lane) for lane in range(WIDTH)]))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    kind = kind_of(mask)
    return _emitting(kind(kind.mask, kind, kind), lambda builder, *values: builder.select(*values))


def _pick(symbol: str, kind: LanesType) -> Any:
    return _emitting(
        kind(kind, kind), lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)
    )


@intrinsic
def at_most(_: Any, value: Any, limit: Any) -> Any:
    """The smaller of the two; `limit` if either is NaN."""
    return _pick("<", kind_of(value, limit))


@intrinsic
def at_least(_: Any, value: Any, limit: Any) -> Any:
    """The larger of the two; `limit` if either is NaN."""
    return _pick(">", kind_of(value, limit))


def _standard(name: str, *operands: Any) -> Any:
    kind = kind_of(*operands)
    return _emitting(kind(*[kind] * len(operands)), _call_standard(name))


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _standard("sqrt", value)


@intrinsic
def floor(_: Any, value: Any) -> Any:
    return _standard("floor", value)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded alike wherever it is inlined."""
    return _standard("fmuladd", a, b, c)


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Any:
    """2^exponent for whole exponents from -126 to 127; -127 gives zero and 128 infinity."""
    kind = kind_of(exponent)

    def emit(builder: Any, a: Any) -> Any:
        bias, shift = integers([127] * kind.width), integers([23] * kind.width)
        return builder.bitcast(builder.shl(builder.add(builder.fptosi(a, bias.type), bias), shift), a.type)

    return _emitting(kind(kind), emit)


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
        types.int64(mask),
        lambda builder, a: builder.zext(builder.bitcast(a, ir.IntType(mask.width)), ir.IntType(64)),
    )


@intrinsic
def lowest_bit(_: Any, number: Any) -> Any:
    """The position of the lowest set bit of a nonzero integer."""
    return _emitting(types.int64(types.int64), lambda builder, a: builder.cttz(a, ir.IntType(1)(1)))


@intrinsic
def bit_count(_: Any, number: Any) -> Any:
    return _emitting(types.int64(types.int64), lambda builder, a: builder.ctpop(a))
