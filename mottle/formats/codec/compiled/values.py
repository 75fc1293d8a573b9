"""Turns the columns into floats in Morton order, by the very operations of `geometry` and `colors`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mottle.formats.codec import colors, geometry
from mottle.formats.codec.colors import MOST_OPAQUE
from mottle.formats.codec.columns import Column, Known
from mottle.formats.codec.fixed import ONE
from mottle.formats.codec.geometry import OFFSET_UNIT, TANGENT_UNIT, Cube
from mottle.formats.codec.harmonics import MIX_UNIT, MIXES
from mottle.formats.codec.octree import DEPTH, Cells
from mottle.jit import inline, kernel

_F = np.float32


def shapes(known: Known, coding_rows: np.ndarray, cells: Cells, cube: Cube) -> list[Tensor]:
    """Means, log scales and rotations. `cells` are in Morton order, and `coding_rows` are those of its rows."""
    results = [np.empty((len(coding_rows), width), np.float32) for width in (3, 3, 4)]
    columns = _arrays(known, *geometry.SCALES, *geometry.SWINGS, geometry.TWIST, *geometry.OFFSETS)
    sides = np.array([cube.side / 2**depth for depth in range(DEPTH + 2)])
    _shapes(columns, coding_rows, cells.centers.numpy(), cells.depths.numpy(), cube.corner, sides, *results)
    return [*map(torch.from_numpy, results)]


def looks(known: Known, coding_rows: np.ndarray, sh: np.ndarray) -> Tensor:
    """The opacity logits. The base colour is added to `sh` [N, 3 K]."""
    logits = np.empty(len(coding_rows), np.float32)
    _looks(_arrays(known, colors.OPACITY, *colors.CHANNELS), coding_rows, MIXES.numpy(), logits, sh)
    return torch.from_numpy(logits)


def _arrays(known: Known, *columns: Column) -> tuple[np.ndarray, ...]:
    return tuple(known.values[column.name].numpy() for column in columns)


@inline
def _cross(a: Any, b: Any) -> Any:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _pole_last(long: int, middle: int, short: int, needle: bool, unit: int) -> Any:
    x, y, z = (middle, short, long) if needle else (long, middle, short)
    return _F(x) / _F(unit), _F(y) / _F(unit), _F(z) / _F(unit)


@kernel
def _shapes(
    columns: tuple[np.ndarray, ...],
    coding_rows: np.ndarray,
    centers: np.ndarray,
    depths: np.ndarray,
    corner: tuple[float, float, float],
    sides: np.ndarray,
    means: np.ndarray,
    log_scales: np.ndarray,
    rotations: np.ndarray,
) -> None:
    one, two = _F(1), _F(2)
    for row in range(len(coding_rows)):
        at = coding_rows[row]
        long, middle, short = columns[0][at], columns[1][at], columns[2][at]
        needle = abs(long - middle) > abs(middle - short)
        log_scales[row, 0], log_scales[row, 1], log_scales[row, 2] = _pole_last(
            long, middle, short, needle, ONE
        )

        a, b, t = _pole_last(columns[3][at], columns[4][at], columns[5][at], False, TANGENT_UNIT)
        swing2, twist2 = a * a + b * b, t * t
        length = (one + swing2) * (one + twist2)
        w, x, y, cosine, sine = one - swing2, two * a, two * b, (one - twist2) / length, two * t / length
        real, axis = w * cosine, (x * cosine + y * sine, y * cosine - x * sine, w * sine)
        rotations[row, 0], (rotations[row, 1], rotations[row, 2], rotations[row, 3]) = real, axis

        own = _pole_last(columns[6][at], columns[7][at], columns[8][at], needle, OFFSET_UNIT)
        once = _cross(axis, own)
        twice = two * once[0], two * once[1], two * once[2]
        again = _cross(axis, twice)
        for i in range(3):
            center = (centers[row, i] & (2 << DEPTH) - 1) * sides[DEPTH + 1] + corner[
                i
            ]  # within its own tree
            means[row, i] = center + np.float64(own[i] + real * twice[i] + again[i]) * sides[depths[row]]


@kernel
def _looks(
    columns: tuple[np.ndarray, ...],
    coding_rows: np.ndarray,
    mixes: np.ndarray,
    logits: np.ndarray,
    sh: np.ndarray,
) -> None:
    for row in range(len(coding_rows)):
        at = coding_rows[row]
        u = _F(min(columns[0][at], MOST_OPAQUE)) / _F(ONE)
        logits[row] = u - _F(1) / u
        for i in range(3):
            mixed = columns[1][at] * mixes[0, i] + columns[2][at] * mixes[1, i] + columns[3][at] * mixes[2, i]
            sh[row, i] += _F(mixed / (ONE * MIX_UNIT))
