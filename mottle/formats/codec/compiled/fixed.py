"""Fixed-point arithmetic on single numbers. Numba widens to 64 bits, and a cast back lets it use vectors of 32."""

from typing import Any

import numpy as np

from mottle.formats.codec.fixed import FRACTION_BITS, ONE
from mottle.jit import inline


@inline
def clamp(value: Any, low: int, high: int) -> Any:
    return min(max(np.int32(value), np.int32(low)), np.int32(high))


@inline
def log2(value: Any) -> Any:
    return np.int32((np.float32(np.int32(value)).view(np.int32) >> (23 - FRACTION_BITS)) - 127 * ONE)


@inline
def exp2(log: Any) -> Any:
    return np.int32(np.int32((ONE + (log & (ONE - 1))) << (log >> FRACTION_BITS & 31)) >> FRACTION_BITS)


@inline
def unzigzag(symbol: Any) -> Any:
    return np.int32((symbol >> 1) ^ -(symbol & 1))
