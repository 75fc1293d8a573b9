"""Moves values between lanes: rows to columns and back, and sums in a fixed order."""

from collections.abc import Callable, Iterable
from typing import Any

from numba import types
from numba.core.cgutils import unpack_tuple
from numba.extending import intrinsic

from mottle.rasterizer.cpu.lanes import FLOATS, HALF, LANES, WIDTH, integers


def _shuffle(builder: Any, a: Any, b: Any, sources: Iterable[int]) -> Any:
    return builder.shuffle_vector(a, b, integers(list(sources)))


def _permute(builder: Any, vectors: list[Any], source_of: Callable[[int], int]) -> list[Any]:
    """Value i of the result is value `source_of(i)` of `vectors`, both read end to end."""
    results = []
    for first in range(0, WIDTH * len(vectors), WIDTH):
        sources = [divmod(source_of(first + lane), WIDTH) for lane in range(WIDTH)]
        result = FLOATS(None)
        for used in sorted({vector for vector, _ in sources}):
            picks = [WIDTH + at if vector == used else lane for lane, (vector, at) in enumerate(sources)]
            result = _shuffle(builder, result, vectors[used], picks)
        results.append(result)
    return results


def _transpose(builder: Any, vectors: list[Any], rows: int) -> list[Any]:
    """Transpose the matrix of `rows` rows that `vectors` hold end to end."""
    size = WIDTH * len(vectors)
    return _permute(builder, vectors, lambda i: i % rows * (size // rows) + i // rows)


def _factors(count: int) -> list[int]:
    """Transposing by 2 again and again takes fewer shuffles than doing it at once."""
    return [2, *_factors(count // 2)] if count % 2 == 0 else [count] * (count > 1)


def interleaved(builder: Any, columns: list[Any]) -> list[Any]:
    for factor in _factors(len(columns)):
        columns = _transpose(builder, columns, factor)
    return columns


def separated(builder: Any, vectors: list[Any]) -> list[Any]:
    for factor in _factors(len(vectors)):
        vectors = _transpose(builder, vectors, WIDTH * len(vectors) // factor)
    return vectors


@intrinsic
def interleave(_: Any, columns: Any) -> Any:
    """A tuple of columns, 16 rows long, in the order in which a row-major table stores them."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_tuple(builder, columns, interleaved(builder, unpack_tuple(builder, values[0])))

    return columns(columns), emit


@intrinsic
def swap_quarters(_: Any, four: Any) -> Any:
    """Four rows of 16 pixels as four blocks of 4x4, or the reverse."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vectors = unpack_tuple(builder, values[0])
        swapped = _permute(builder, vectors, lambda i: i // 4 % 4 * WIDTH + i // WIDTH * 4 + i % 4)
        return context.make_tuple(builder, four, swapped)

    return four(four), emit


@intrinsic
def totals(_: Any, terms: Any) -> Any:
    """Lane i is the sum over the lanes of `terms[i]`, or zero if the tuple is shorter."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vectors = unpack_tuple(builder, values[0])
        for _round in _factors(WIDTH):
            vectors += [FLOATS(None)] * (len(vectors) % 2)
            vectors = [
                builder.fadd(*(_shuffle(builder, a, b, range(odd, 2 * WIDTH, 2)) for odd in (0, 1)))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors[0]

    return LANES(types.UniTuple(LANES, len(terms))), emit


@intrinsic
def half_totals(_: Any, terms: Any) -> Any:
    """As `totals`, of up to 8 halves. Only the last round crosses the middle, which is slow."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vectors = unpack_tuple(builder, values[0])
        within = [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15]
        across = [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]
        for picks in (within, within, across):
            vectors += [HALF.floats(None)] * (len(vectors) % 2)
            vectors = [
                builder.fadd(*(_shuffle(builder, a, b, each) for each in picks))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors[0]

    return HALF(types.UniTuple(HALF, len(terms))), emit
