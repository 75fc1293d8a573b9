"""Moving Gaussians at one time, and the derivative of that. scene/motion.py defines it. A lane is one Gaussian."""

import math
from typing import NamedTuple

import numpy as np

from mottle.jit import inline
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.rasterizer.cpu.lanes import WIDTH, Lanes, Mask, at_least, at_most, bits, lanes, where
from mottle.rasterizer.cpu.maths import Vector, exp
from mottle.rasterizer.cpu.memory import Local, load, local_floats, store
from mottle.rasterizer.stages import TIME
from mottle.scene.motion import FOREVER, HIGHER_POWER_PACE, MOST_TERMS, Basis

BLOCK_SIZE = WIDTH * Basis("fourier", MOST_TERMS, MOST_TERMS).width  # the values of 16 rows, at most

Quaternion = tuple[Lanes, Lanes, Lanes, Lanes]
SlicedGrad = tuple[Vector, Quaternion, Lanes]  # by the centre, the stored rotation and the log opacity


class Moving(NamedTuple):
    """A basis at a time. Kernels take None for a static scene, and are then compiled without any of this."""

    terms: int
    turns: int
    fourier: bool
    time: float
    waves: np.ndarray  # [terms] sin(k pi time), from k = 1


def moving_at(view: np.ndarray, basis: Basis | None) -> Moving | None:
    if basis is None:
        return None
    waves = np.sin(np.arange(1, basis.terms + 1) * math.pi * float(view[TIME])).astype(np.float32)
    return Moving(basis.terms, basis.turns, basis.kind == "fourier", float(view[TIME]), waves)


@inline
def _read_columns(motion: np.ndarray, first: int, count: int, columns: int, block: Local) -> None:
    """Column j of the rows becomes the lanes at `j * WIDTH`. Lanes past `count` repeat the last row."""
    for lane in range(WIDTH):
        row = first + min(lane, count - 1)
        for column in range(columns):
            block[column * WIDTH + lane] = motion[row, column]


@inline
def _fade(block: Local, moving: Moving) -> Lanes:
    away, log_lifetime = moving.time - load(block, 0), load(block, WIDTH)
    lifetimes = away * exp(-log_lifetime)
    finite = away * 0.0 + log_lifetime * 0.0 == 0.0
    return where(finite, exp(-0.5 * at_most(lifetimes * lifetimes, 100.0)), 0.0)


@inline
def all_faded(motion: np.ndarray, moving: Moving | None, first: int, count: int) -> bool:
    """Most rows of a clip are idle, and cost only the two values that say so."""
    if moving is None:
        return False
    block = local_floats(BLOCK_SIZE)
    _read_columns(motion, first, count, 2, block)
    return not bits(_fade(block, moving) >= MIN_ALPHA)


@inline
def slice_of(motion: np.ndarray, moving: Moving, first: int, count: int) -> tuple[Vector, Quaternion, Lanes]:
    """What is added to the centre and to the stored rotation, and the factor on the opacity."""
    block = local_floats(BLOCK_SIZE)
    _read_columns(motion, first, count, motion.shape[1], block)
    term = away = moving.time - load(block, 0)
    x = y = z = w = i = j = k = lanes(0.0)
    for order in range(moving.terms):
        at = WIDTH * (2 + 3 * order)
        x, y = x + term * load(block, at), y + term * load(block, at + WIDTH)
        z += term * load(block, at + 2 * WIDTH)
        if order < moving.turns:
            at = WIDTH * (2 + 3 * moving.terms + 4 * order)
            w, i = w + term * load(block, at), i + term * load(block, at + WIDTH)
            j, k = j + term * load(block, at + 2 * WIDTH), k + term * load(block, at + 3 * WIDTH)
        term = lanes(moving.waves[order]) if moving.fourier else term * away
    return (x, y, z), (w, i, j, k), _fade(block, moving)


@inline
def _write_column(rows: Local, width: int, column: int, values: Lanes) -> None:
    spilled = local_floats(WIDTH)
    store(spilled, 0, values)
    for lane in range(WIDTH):
        rows[lane * width + column] = spilled[lane]


@inline
def write_motion_grad(
    motion: np.ndarray,
    moving: Moving,
    first: int,
    count: int,
    drawn: Mask,
    sliced_grad: SlicedGrad,
    grads: Local,
    units: Local,
) -> None:
    """Write 16 rows of gradients, and of the units in which Adam moves each value.

    Both are zero in rows that are not drawn, and the units in still rows too.
    """
    block, width = local_floats(BLOCK_SIZE), motion.shape[1]
    _read_columns(motion, first, count, width, block)
    mean_grad, rotation_grad, log_opacity_grad = sliced_grad
    by_part = mean_grad + rotation_grad
    term = away = moving.time - load(block, 0)
    inverse_lifetime, moves = exp(-load(block, WIDTH)), drawn & (load(block, WIDTH) < FOREVER)
    unit = briefness = at_least(inverse_lifetime, 2.0)  # a lifetime counts as no more than half the clip
    lifetimes, slope = away * inverse_lifetime, lanes(1.0)
    time_grad = log_opacity_grad * lifetimes * inverse_lifetime
    for order in range(moving.terms):
        for part in range(7 if order < moving.turns else 3):
            column = 2 + 3 * order + part if part < 3 else 2 + 3 * moving.terms + 4 * order + part - 3
            time_grad -= slope * load(block, column * WIDTH) * by_part[part]
            _write_column(grads, width, column, where(drawn, term * by_part[part], 0.0))
            _write_column(units, width, column, where(moves, unit, 0.0))
        if moving.fourier:
            term, slope, unit = lanes(moving.waves[order]), lanes(0.0), lanes(1.0)
        else:
            term, slope, unit = term * away, (order + 2) * term, HIGHER_POWER_PACE * unit * briefness
    _write_column(grads, width, 0, where(drawn, time_grad, 0.0))
    _write_column(units, width, 0, where(moves, 1.0 / briefness, 0.0))
    _write_column(grads, width, 1, where(drawn, log_opacity_grad * lifetimes * lifetimes, 0.0))
    _write_column(units, width, 1, where(moves, 1.0, 0.0))
