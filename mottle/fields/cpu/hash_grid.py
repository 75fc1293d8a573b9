"""The hash grid of fields/reference.py. A job is one level, so that sums have a fixed order."""

import math
from typing import Any

import numpy as np

from mottle.fields.levels import PRIMES, PROBE_PRIMES
from mottle.jit import inline, kernel
from mottle.rasterizer.cpu.threads import Queue, claimed

Array = np.ndarray
_WORD = 2**32 - 1


@inline
def _axis(points: Array, point: int, axis: int, scale: float) -> tuple[int, float]:
    """The cell and the fraction. An axis that the points lack is at zero, where its upper corners count for nothing."""
    if axis >= points.shape[1]:
        return 0, 0.0
    place = np.float64(np.float32(np.float64(points[point, axis]) * scale + 0.5))  # as a fused multiply-add
    low = np.floor(place)
    return (
        int(low) if abs(low) <= 2e9 else 0 if math.isnan(low) else int(math.copysign(2e9, low))
    ), place - low


@inline
def _cell(points: Array, point: int, scale: float) -> Any:
    a, b = _axis(points, point, 0, scale), _axis(points, point, 1, scale)
    c, d = _axis(points, point, 2, scale), _axis(points, point, 3, scale)
    return (a[0], b[0], c[0], d[0]), (a[1], b[1], c[1], d[1])


@inline
def _vertex(low: Any, corner: int) -> Any:
    return (
        low[0] + (corner & 1),
        low[1] + (corner >> 1 & 1),
        low[2] + (corner >> 2 & 1),
        low[3] + (corner >> 3),
    )


@inline
def _weight(fractions: Any, corner: int, by: int) -> float:
    """Or its derivative by the fraction of the axis `by`."""
    weight = 1.0
    for axis in range(4):
        high = corner >> axis & 1
        weight *= 2 * high - 1 if axis == by else fractions[axis] if high else 1 - fractions[axis]
    return weight


@inline
def _hash(v: Any, primes: Any) -> int:
    return (v[0] * primes[0] ^ v[1] * primes[1] ^ v[2] * primes[2] ^ v[3] * primes[3]) & _WORD


@inline
def _row(v: Any, side: int, size: int, probes: int) -> int:
    if side == 0:
        return _hash(v, PRIMES) * probes & (size - 1)
    row = (v[0] + side * (v[1] + side * (v[2] + side * v[3]))) & _WORD
    return row if row < size else row % size


@inline
def _probe_row(v: Any, rows: int) -> int:
    key = _hash(v, PROBE_PRIMES)
    return (key ^ key >> 15) & (rows - 1)


@kernel
def hash_grid(
    queue: Queue,
    points: Array,
    table: Array,
    scales: Array,
    levels: Array,
    choices: Array,
    probes: int,
    result: Array,
) -> None:
    """Adds into `result` [L, N, F]. `choices` are those of the last levels."""
    for number in claimed(queue):
        side, first, size = levels[number, 1], levels[number, 2], levels[number, 3]
        probed = number - (len(levels) - len(choices))
        for point in range(len(points)):
            low, fractions = _cell(points, point, scales[number])
            for corner in range(1 << points.shape[1]):
                vertex, weight = _vertex(low, corner), np.float32(_weight(fractions, corner, -1))
                row = first + _row(vertex, side, size, probes)
                if probed >= 0:
                    row += choices[probed, _probe_row(vertex, choices.shape[1])]
                for feature in range(table.shape[1]):
                    result[number, point, feature] += weight * table[row, feature]


@kernel
def hash_grid_grad(
    queue: Queue,
    points: Array,
    table: Array,
    scales: Array,
    levels: Array,
    choices: Array,
    shares: Array,
    result_grad: Array,
    table_grad: Array,
    shares_grad: Array,
    points_grad: Array,
) -> None:
    """Adds into the three gradients. That of the points is [L, N, D], or has no rows."""
    probes = shares.shape[2]
    for number in claimed(queue):
        side, first, size = levels[number, 1], levels[number, 2], levels[number, 3]
        probed = number - (len(levels) - len(choices))
        for point in range(len(points)):
            low, fractions = _cell(points, point, scales[number])
            for corner in range(1 << points.shape[1]):
                vertex, weight = _vertex(low, corner), np.float32(_weight(fractions, corner, -1))
                row = first + _row(vertex, side, size, probes)
                if probed < 0:
                    for feature in range(table.shape[1]):
                        table_grad[row, feature] += weight * result_grad[number, point, feature]
                else:
                    own = _probe_row(vertex, choices.shape[1])
                    for probe in range(probes):
                        for feature in range(table.shape[1]):
                            given = weight * result_grad[number, point, feature]
                            table_grad[row + probe, feature] += given * shares[probed, own, probe]
                            shares_grad[probed, own, probe] += given * table[row + probe, feature]
                    row += choices[probed, own]
                if len(points_grad):
                    by_weight = 0.0
                    for feature in range(table.shape[1]):
                        by_weight += result_grad[number, point, feature] * table[row, feature]
                    for axis in range(points.shape[1]):
                        points_grad[number, point, axis] += (
                            scales[number] * by_weight * _weight(fractions, corner, axis)
                        )
