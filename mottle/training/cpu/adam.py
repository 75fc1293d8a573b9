"""Adam on 16 values at a time, with both moments in one word as training/optim/moments.py lays them out."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from mottle.jit import inline, kernel
from mottle.rasterizer.cpu.lanes import FLOATS, INTEGERS, LANES, WIDTH, Lanes, lanes, sqrt, where
from mottle.rasterizer.cpu.memory import load_some, store_some
from mottle.rasterizer.cpu.threads import Queue, claimed, job_count, run
from mottle.training.optim.moments import (
    BETA1,
    BETA2,
    EPSILON,
    SECOND_BITS,
    SECOND_MASK,
    SECOND_SHIFT,
    moved_moments,
)

# Smaller values become zero before they can become denormal, which is slow. Beside EPSILON they move nothing.
_TINY_FIRST = 1e-28
_TINY_SECOND = 1e-37
_TINY_GRADIENT = 1e-17  # for squaring
_ROWS_PER_JOB = 4096

Column = tuple[np.ndarray, np.ndarray]  # values, and their moments' words viewed as float32
_moved_moments = inline(moved_moments)


@inline
def adam(column: Column, at: int, count: int, grad: Lanes, rate: Lanes, chosen: Lanes) -> None:
    """Step up to 16 of `count` consecutive values, in the lanes where `chosen` is positive."""
    _adam(column, at, count, grad, rate, chosen, (BETA1, BETA2, EPSILON))


def adam_table(*arrays: np.ndarray) -> None:
    """As `adam` of optim/adam.py, on tables [N, K]."""
    run(_adam_table, job_count(len(arrays[0]), _ROWS_PER_JOB), *arrays)


@kernel
def _adam_table(
    queue: Queue,
    values: np.ndarray,
    words: np.ndarray,
    grad: np.ndarray,
    rates: np.ndarray,
    drawn: np.ndarray,
    numbers: np.ndarray,
) -> None:
    rows, width = values.shape
    for job in claimed(queue):
        for row in range(job * _ROWS_PER_JOB, min((job + 1) * _ROWS_PER_JOB, rows)):
            for first in range(0, width if drawn[row] else 0, WIDTH):
                at, count = row * width + first, width - first
                rate = load_some(rates, at if len(rates) > 1 else first, count)
                mean = numbers[3] * load_some(grad, at, count)
                mean = where(abs(mean) < np.inf, mean, 0.0)
                _adam(
                    (values, words),
                    at,
                    count,
                    mean,
                    numbers[4] * rate,
                    rate,
                    (numbers[0], numbers[1], numbers[2]),
                )
                store_some(grad, at, count, lanes(0.0))


@inline
def _adam(
    column: Column, at: int, count: int, grad: Lanes, rate: Lanes, chosen: Lanes, numbers: tuple[float, ...]
) -> None:
    beta1, beta2, epsilon = numbers
    values, moments = column
    value, words = load_some(values, at, count), load_some(moments, at, count)
    first, second = _unpack(words)
    squarable = where(abs(grad) > _TINY_GRADIENT, grad, 0.0)
    first, second = _moved_moments(first, second, grad, squarable * squarable, beta1, beta2)
    first, second = where(abs(first) > _TINY_FIRST, first, 0.0), where(second > _TINY_SECOND, second, 0.0)
    moves = chosen > 0.0
    store_some(values, at, count, where(moves, value - rate * first / (sqrt(second) + epsilon), value))
    store_some(moments, at, count, where(moves, _pack(first, second), words))


def _all(number: int) -> Any:
    return INTEGERS([number] * WIDTH)


@intrinsic
def _pack(_: Any, first: Any, second: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        high, low = (builder.bitcast(value, INTEGERS) for value in values)
        high = builder.and_(builder.add(high, _all(2 ** (SECOND_BITS - 1))), _all(~SECOND_MASK))
        low = builder.lshr(builder.add(low, _all(2 ** (SECOND_SHIFT - 1))), _all(SECOND_SHIFT))
        return builder.bitcast(builder.or_(high, builder.and_(low, _all(SECOND_MASK))), FLOATS)

    return LANES(LANES, LANES), emit


@intrinsic
def _unpack(_: Any, words: Any) -> Any:
    pair = types.UniTuple(LANES, 2)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], INTEGERS)
        first = builder.and_(bits, _all(~SECOND_MASK))
        second = builder.shl(builder.and_(bits, _all(SECOND_MASK)), _all(SECOND_SHIFT))
        return context.make_tuple(builder, pair, [builder.bitcast(each, FLOATS) for each in (first, second)])

    return pair(LANES), emit
