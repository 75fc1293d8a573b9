"""The additive blend on a CPU. A lane is one of 16 pixels in a row."""

import math

import numpy as np
import torch
from torch import Tensor

from mottle.jit import inline, kernel
from mottle.rasterizer.additive.stages import FEATURES, GRAD_SIZE, REACH, drawn_rows
from mottle.rasterizer.cpu.backend import array_of
from mottle.rasterizer.cpu.binning import TILE, Tiles, bin_splats
from mottle.rasterizer.cpu.ellipses import DEPTH, SLACK, U_DX, U_DY, V_DY, X, Y
from mottle.rasterizer.cpu.lanes import WIDTH, Lanes, at_least, lane_numbers, lanes, where
from mottle.rasterizer.cpu.maths import LN2, exp2
from mottle.rasterizer.cpu.memory import load, load_some, local_floats, store, store_some
from mottle.rasterizer.cpu.shuffles import totals
from mottle.rasterizer.cpu.threads import Queue, claimed, job_count, run
from mottle.rasterizer.cpu.workspace import Workspace

_RADIUS = math.sqrt(REACH * SLACK)  # in u and v
_PLANE = TILE * TILE
_STATE_SIZE = FEATURES * _PLANE
_ROWS_PER_JOB = 256


class CpuAdder:
    """It reuses its buffers, so each thread needs its own."""

    def __init__(self) -> None:
        self._space = Workspace()

    def add(self, geometry: Tensor, features: Tensor, planes: Tensor) -> None:
        splats, (_, height, width) = array_of(geometry), planes.shape
        tiles = bin_splats(splats, drawn_rows(geometry).numpy(), width, height, self._space)
        run(_add, len(tiles.starts) - 1, splats, array_of(features), tiles, planes.numpy())

    def add_grad(self, geometry: Tensor, features: Tensor, planes_grad: Tensor) -> Tensor:
        grad, jobs = torch.zeros(len(geometry), GRAD_SIZE), job_count(len(geometry), _ROWS_PER_JOB)
        run(_add_grad, jobs, *map(array_of, (geometry, features, planes_grad, grad)))
        return grad


@inline
def _span(center: float, half: float, first: int, end: int) -> tuple[int, int]:
    """The pixels from `first` up to `end` whose centres are within `half` of `center`."""
    return int(min(max(center - half + 0.5, first), end)), int(max(min(center + half + 0.5, end), first))


@inline
def _bell(u: Lanes, v: Lanes) -> Lanes:
    exponent = -(u * u + v * v)
    return where(exponent >= -REACH, exp2(at_least(exponent, -REACH)), 0.0)


@kernel
def _add(queue: Queue, geometry: np.ndarray, features: np.ndarray, tiles: Tiles, planes: np.ndarray) -> None:
    sums = local_floats(_STATE_SIZE)
    channels, height, width = planes.shape
    across = (width + TILE - 1) // TILE
    for tile in claimed(queue):
        left, top = tile % across * TILE, tile // across * TILE
        bottom = min(top + TILE, height)
        for at in range(0, _STATE_SIZE, WIDTH):
            store(sums, at, 0.0)
        for place in range(tiles.starts[tile], tiles.starts[tile + 1]):
            row = tiles.rows[place]
            y, u_dy, v_dy = geometry[row, Y], lanes(geometry[row, U_DY]), geometry[row, V_DY]
            u_across = geometry[row, U_DX] * (lane_numbers() + (left + 0.5 - geometry[row, X]))
            c0, c1, c2, c3 = features[row, 0], features[row, 1], features[row, 2], features[row, 3]
            first, end = _span(y, _RADIUS / v_dy, top, bottom)
            for line in range(first, end):
                dy, at = lanes(line + 0.5 - y), (line - top) * TILE
                bell = _bell(u_across + u_dy * dy, v_dy * dy)
                store(sums, at, load(sums, at) + c0 * bell)
                store(sums, at + _PLANE, load(sums, at + _PLANE) + c1 * bell)
                store(sums, at + 2 * _PLANE, load(sums, at + 2 * _PLANE) + c2 * bell)
                store(sums, at + 3 * _PLANE, load(sums, at + 3 * _PLANE) + c3 * bell)
        for channel in range(channels):
            for line in range(top, bottom):
                value = load(sums, channel * _PLANE + (line - top) * TILE)
                store_some(planes, (channel * height + line) * width + left, width - left, value)


@kernel
def _add_grad(
    queue: Queue, geometry: np.ndarray, features: np.ndarray, planes_grad: np.ndarray, grad: np.ndarray
) -> None:
    """The derivation is in add.cu."""
    channels, height, width = planes_grad.shape
    last, plane, zero = channels - 1, height * width, lanes(0.0)
    # A channel that is missing reads the last one, and its feature is zero.
    second, third, fourth = min(1, last) * plane, min(2, last) * plane, min(3, last) * plane
    for job in claimed(queue):
        for row in range(job * _ROWS_PER_JOB, min((job + 1) * _ROWS_PER_JOB, len(geometry))):
            if not geometry[row, DEPTH] > 0:
                continue
            x, y = geometry[row, X], geometry[row, Y]
            u_dx, u_dy, v_dy = geometry[row, U_DX], geometry[row, U_DY], geometry[row, V_DY]
            c0, c1, c2, c3 = features[row, 0], features[row, 1], features[row, 2], features[row, 3]
            by_u = by_v = by_uu = by_uv = by_vv = by_0 = by_1 = by_2 = by_3 = zero
            shear, half_width = -np.float64(u_dy) / u_dx, _RADIUS / u_dx
            top, bottom = _span(y, _RADIUS / v_dy, np.int64(0), height)
            for line in range(top, bottom):
                dy = line + 0.5 - y
                middle, v = x + shear * dy, lanes(v_dy * dy)
                left, right = _span(middle, half_width, np.int64(0), width)
                while left < right:
                    u = u_dx * (lane_numbers() + (left + 0.5 - middle))
                    bell, at, count = _bell(u, v), line * width + left, width - left
                    g0 = bell * load_some(planes_grad, at, count)
                    g1 = bell * load_some(planes_grad, at + second, count)
                    g2 = bell * load_some(planes_grad, at + third, count)
                    g3 = bell * load_some(planes_grad, at + fourth, count)
                    by_0, by_1, by_2, by_3 = by_0 + g0, by_1 + g1, by_2 + g2, by_3 + g3
                    worth = c0 * g0 + c1 * g1 + c2 * g2 + c3 * g3
                    along_u, along_v = worth * u, worth * v
                    by_u, by_v = by_u + along_u, by_v + along_v
                    by_uu, by_uv, by_vv = by_uu + along_u * u, by_uv + along_u * v, by_vv + along_v * v
                    left += WIDTH
            a, b, c = lanes(2 * LN2 * u_dx), lanes(2 * LN2 * u_dy), lanes(2 * LN2 * v_dy)
            terms = (
                a * by_u,
                b * by_u + c * by_v,
                0.5 * a * a * by_uu,
                a * (b * by_uu + c * by_uv),
                0.5 * (b * b * by_uu + c * c * by_vv) + b * c * by_uv,
                by_0,
                by_1,
                by_2,
                by_3,
            )
            store_some(grad, row * GRAD_SIZE, 5 + channels, totals(terms))
