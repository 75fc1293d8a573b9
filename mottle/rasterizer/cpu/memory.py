"""Loads and stores of lanes. Offsets count elements from the start of a contiguous array, unchecked."""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core.cgutils import alloca_once, memset, raw_memcpy, unpack_tuple
from numba.extending import intrinsic

from mottle.rasterizer.cpu.lanes import (
    FLOATS,
    HALF,
    INTEGERS,
    LANES,
    WIDTH,
    call_llvm,
    integers,
    kind_of,
    repeated,
)
from mottle.rasterizer.cpu.shuffles import interleaved, separated

Local: TypeAlias = Any  # for annotations: what `local_floats` and `local_integers` return

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_INDEX = types.int64


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    start = (
        array if isinstance(kind, types.CPointer) else context.make_array(kind)(context, builder, array).data
    )
    return builder.gep(start, [offset])


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(
        "<", INTEGERS(list(range(WIDTH))), repeated(builder, builder.trunc(count, _INT32))
    )


def _read(builder: Any, address: Any, vectors: int, count: Any) -> list[Any]:
    """`count` floats as `vectors` vectors, padded with zeros. Masked moves are slow on some processors."""
    start = builder.bitcast(address, FLOATS.as_pointer())
    pointers = [builder.gep(start, [_INT64(index)]) for index in range(vectors)]
    is_whole = builder.icmp_signed(">=", count, _INT64(vectors * WIDTH))
    with builder.if_else(is_whole, likely=True) as (whole, partial):
        with whole:
            plain, plain_block = [builder.load(pointer, align=4) for pointer in pointers], builder.block
        with partial:
            masked, masked_block = [], builder.block
            for index, pointer in enumerate(pointers):
                mask = _first_lanes(builder, builder.sub(count, _INT64(index * WIDTH)))
                name = "llvm.masked.load.v16f32.p0"
                masked.append(call_llvm(builder, name, FLOATS, pointer, _INT32(4), mask, FLOATS(None)))
    results = [builder.phi(FLOATS) for _ in pointers]
    for result, plain_value, masked_value in zip(results, plain, masked, strict=True):
        result.add_incoming(plain_value, plain_block)
        result.add_incoming(masked_value, masked_block)
    return results


def _write(builder: Any, address: Any, vectors: list[Any], count: Any, dtype: Any) -> None:
    """The first `count` values of `vectors`, to an array of float32 or int32."""
    if dtype == types.int32:
        vectors = [builder.bitcast(builder.fptosi(vector, INTEGERS), FLOATS) for vector in vectors]
    start = builder.bitcast(address, FLOATS.as_pointer())
    pointers = [builder.gep(start, [_INT64(index)]) for index in range(len(vectors))]
    is_whole = builder.icmp_signed(">=", count, _INT64(len(vectors) * WIDTH))
    with builder.if_else(is_whole, likely=True) as (whole, partial):
        with whole:
            for vector, pointer in zip(vectors, pointers, strict=True):
                builder.store(vector, pointer, align=4)
        with partial:
            for index, (vector, pointer) in enumerate(zip(vectors, pointers, strict=True)):
                mask = _first_lanes(builder, builder.sub(count, _INT64(index * WIDTH)))
                name = "llvm.masked.store.v16f32.p0"
                call_llvm(builder, name, ir.VoidType(), vector, pointer, _INT32(4), mask)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, *values)
        return builder.load(builder.bitcast(address, FLOATS.as_pointer()), align=4)

    return LANES(array, _INDEX), emit


@intrinsic
def load_half(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, *values)
        return builder.load(builder.bitcast(address, HALF.floats.as_pointer()), align=4)

    return HALF(array, _INDEX), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, *values[:2])
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=4)

    return types.void(array, _INDEX, kind_of(value)), emit


def _two_rows(context: Any, builder: Any, array: Any, values: Any) -> list[Any]:
    offsets, four = (values[1], builder.add(*values[1:3])), ir.VectorType(ir.FloatType(), 4).as_pointer()
    return [builder.bitcast(_address(context, builder, array, values[0], each), four) for each in offsets]


@intrinsic
def load_strip(_: Any, array: Any, offset: Any, stride: Any) -> Any:
    """A half from four elements, and the four that lie `stride` further."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        rows = [builder.load(row, align=4) for row in _two_rows(context, builder, array, values)]
        return builder.shuffle_vector(*rows, integers([*range(8)]))

    return HALF(array, _INDEX, _INDEX), emit


@intrinsic
def store_strip(_: Any, array: Any, offset: Any, stride: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        for first, row in zip((0, 4), _two_rows(context, builder, array, values), strict=True):
            part = builder.shuffle_vector(values[3], values[3], integers([*range(first, first + 4)]))
            builder.store(part, row, align=4)

    return types.void(array, _INDEX, _INDEX, HALF), emit


@intrinsic
def load_repeated(_: Any, array: Any, offset: Any) -> Any:
    """One element in every lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return repeated(builder, builder.load(_address(context, builder, array, *values)))

    return LANES(array, _INDEX), emit


@intrinsic
def load_some(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Up to `count` elements of float32 or int32; the remaining lanes are zero."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        (value,) = _read(builder, _address(context, builder, array, *values[:2]), 1, values[2])
        return (
            builder.sitofp(builder.bitcast(value, INTEGERS), FLOATS) if array.dtype == types.int32 else value
        )

    return LANES(array, _INDEX, _INDEX), emit


@intrinsic
def store_some(_: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        _write(builder, _address(context, builder, array, *values[:2]), [values[3]], values[2], array.dtype)

    return types.void(array, _INDEX, _INDEX, LANES), emit


@intrinsic(prefer_literal=True)
def load_rows(_: Any, table: Any, first: Any, count: Any, width: Any) -> Any:
    """Up to 16 rows of a table that is `width` (a constant) wide, as a tuple of columns: a lane per row."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    size = width.literal_value
    result = types.UniTuple(LANES, size)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        offset, length = (builder.mul(value, _INT64(size)) for value in values[1:3])
        vectors = _read(builder, _address(context, builder, table, values[0], offset), size, length)
        return context.make_tuple(builder, result, separated(builder, vectors))

    return result(table, _INDEX, _INDEX, width), emit


@intrinsic(prefer_literal=True)
def load_byte_rows(_: Any, table: Any, first: Any, count: Any, width: Any) -> Any:
    """As `load_rows`, of uint8."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    size, sixteen = width.literal_value, ir.VectorType(ir.IntType(8), WIDTH)
    result = types.UniTuple(LANES, size)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        offset, length = (builder.mul(value, _INT64(size)) for value in values[1:3])
        address, vectors = _address(context, builder, table, values[0], offset), []
        room = alloca_once(
            builder, sixteen, size=size
        )  # for the last few, as few processors have masked moves of bytes
        is_whole = builder.icmp_signed(">=", length, _INT64(size * WIDTH))
        with builder.if_then(builder.not_(is_whole), likely=False):
            memset(builder, builder.bitcast(room, address.type), _INT64(size * WIDTH), 0)
            raw_memcpy(builder, builder.bitcast(room, address.type), address, length, 1)
        start = builder.select(is_whole, builder.bitcast(address, room.type), room)
        for index in range(size):
            vectors.append(builder.uitofp(builder.load(builder.gep(start, [_INT64(index)]), align=1), FLOATS))
        return context.make_tuple(builder, result, separated(builder, vectors))

    return result(table, _INDEX, _INDEX, width), emit


@intrinsic
def store_rows(_: Any, table: Any, first: Any, count: Any, columns: Any) -> Any:
    """The inverse of `load_rows`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        offset, length = (builder.mul(value, _INT64(len(columns))) for value in values[1:3])
        vectors = interleaved(builder, unpack_tuple(builder, values[3]))
        _write(builder, _address(context, builder, table, values[0], offset), vectors, length, table.dtype)

    return types.void(table, _INDEX, _INDEX, columns), emit


def _local(dtype: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        memory = alloca_once(builder, context.get_data_type(dtype), size=size.literal_value)
        memory.align = 64
        return memory

    return (types.CPointer(dtype)(size), emit) if isinstance(size, types.IntegerLiteral) else None


@intrinsic(prefer_literal=True)
def local_floats(_: Any, size: Any) -> Any:
    """`size` (a constant) uninitialised float32 on the calling function's stack."""
    return _local(types.float32, size)


@intrinsic(prefer_literal=True)
def local_integers(_: Any, size: Any) -> Any:
    """`size` (a constant) uninitialised int64 on the calling function's stack."""
    return _local(types.int64, size)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring an element into the cache. The offset may lie outside the array."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *values), ir.IntType(8).as_pointer())
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return types.void(array, _INDEX), emit


@intrinsic
def fetch_add(_: Any, counter: Any, amount: Any) -> Any:
    """Add to the first element of an int64 array atomically, and return what it held."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, counter, values[0], _INT64(0))
        return builder.atomic_rmw("add", address, values[1], "monotonic")

    return _INDEX(counter, _INDEX), emit
