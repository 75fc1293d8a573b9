"""Elementary functions and 3-vectors, on lanes."""

import math

from mottle.jit import inline
from mottle.rasterizer.cpu.lanes import (
    Lanes,
    at_least,
    at_most,
    exponent_of,
    floor,
    multiply_add,
    power_of_two,
)

LN2 = math.log(2)
SQRT2 = math.sqrt(2)

Vector = tuple[Lanes, Lanes, Lanes]


@inline
def exp2(x: Lanes) -> Lanes:
    """2^x for x in [-127, 128], by a minimax polynomial with a relative error of 1e-7."""
    whole = floor(x)
    part = x - whole
    series = multiply_add(part, 0.0018671316, 0.0090170268)
    series = multiply_add(part, series, 0.0557999159)
    series = multiply_add(part, series, 0.2401644492)
    series = multiply_add(part, series, 0.6931513119)
    return multiply_add(part, series, 1.0) * power_of_two(whole)


@inline
def exp(x: Lanes) -> Lanes:
    return exp2(at_most(at_least(x * (1 / LN2), -127.0), 128.0))


@inline
def log2(x: Lanes) -> Lanes:
    """For positive x, from ln(m) = 2 atanh((m - 1) / (m + 1)) with m between 0.71 and 1.42."""
    whole = exponent_of(x * SQRT2)
    power = power_of_two(whole)
    t = (x - power) / (x + power)
    tt = t * t
    return whole + t * (2 / LN2) * (1.0 + tt * (1 / 3 + tt * (1 / 5 + tt * (1 / 7))))


@inline
def dot(a: Vector, b: Vector) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def plus(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def scaled(s: Lanes, a: Vector) -> Vector:
    return s * a[0], s * a[1], s * a[2]


@inline
def mix(s: Lanes, a: Vector, t: Lanes, b: Vector) -> Vector:
    """s a + t b."""
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inline
def apply(rows: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    """The matrix times `a`."""
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@inline
def apply_transposed(rows: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return plus(mix(a[0], rows[0], a[1], rows[1]), scaled(a[2], rows[2]))
