"""The shadow pass on a CPU. A job is one tile, and a lane is one of the points that lie in it."""

import numpy as np
import torch
from torch import Tensor

from mottle.jit import kernel
from mottle.rasterizer.conventions import MAX_ALPHA, MIN_ALPHA, MIN_INVERSE_DEPTH
from mottle.rasterizer.cpu.backend import array_of
from mottle.rasterizer.cpu.binning import TILE, Tiles
from mottle.rasterizer.cpu.lanes import WIDTH, at_least, at_most, bits, lanes, where
from mottle.rasterizer.cpu.maths import exp2
from mottle.rasterizer.cpu.memory import load_repeated, load_some, store_some
from mottle.rasterizer.cpu.threads import Queue, claimed, job_count, run
from mottle.rasterizer.shadows.reference import SOLID_ALPHA, Shadow
from mottle.rasterizer.stages import PLANAR

_SIZE = len(PLANAR)
_X, _Y, _U_DX, _U_DY, _V_DY, _DEPTH, _REACH, _TILT_X, _TILT_Y = map(
    PLANAR.index, ("x", "y", "u_dx", "u_dy", "v_dy", "depth", "reach", "tilt_x", "tilt_y")
)


def shadow(table: Tensor, tiles: Tiles, view: Tensor, points: Tensor) -> Shadow:
    packed = array_of(view)
    x, y, depths = packed[:9].reshape(3, 3) @ array_of(points).T + packed[9:12, None]
    fx, fy, cx, cy, width, height, near = packed[15:22]
    with np.errstate(all="ignore"):
        x, y = fx * x / depths + cx, fy * y / depths + cy
    rows = np.flatnonzero((depths > near) & (x >= 0) & (x < width) & (y >= 0) & (y < height))
    count = len(tiles.starts) - 1
    homes = y[rows].astype(np.int32) // TILE * job_count(tiles.width, TILE) + x[rows].astype(np.int32) // TILE
    rows = rows[homes.astype(np.min_scalar_type(count)).argsort(kind="stable")]  # 16 bits get a radix sort
    starts = np.concatenate([[0], np.bincount(homes, minlength=count).cumsum()])
    found = np.empty((2, len(rows)), np.float32)
    run(_trace, count, array_of(table), tiles, starts, x[rows], y[rows], depths[rows], *found)

    transmittance, occluder = np.ones(len(points), np.float32), np.full(len(points), -1, np.int32)
    transmittance[rows], hit = found[0], found[1] >= 0
    occluder[rows[hit]] = tiles.rows[
        (tiles.starts[:-1].repeat(np.diff(starts)) + found[1].astype(np.int64))[hit]
    ]
    return Shadow(torch.from_numpy(transmittance), torch.from_numpy(occluder))


@kernel
def _trace(
    queue: Queue,
    table: np.ndarray,
    tiles: Tiles,
    starts: np.ndarray,  # [tiles + 1] of each tile's points
    xs: np.ndarray,
    ys: np.ndarray,
    depths: np.ndarray,
    transmittances: np.ndarray,
    places: np.ndarray,  # of the occluder in its tile's list, or -1
) -> None:
    for tile in claimed(queue):
        for first in range(starts[tile], starts[tile + 1], WIDTH):
            count = min(starts[tile + 1] - first, WIDTH)
            x, y, depth = (
                load_some(xs, first, count),
                load_some(ys, first, count),
                load_some(depths, first, count),
            )
            light, deepest, place = lanes(1.0), lanes(0.0), lanes(-1.0)
            for index in range(tiles.starts[tile + 1] - tiles.starts[tile]):
                at = np.int64(tiles.rows[tiles.starts[tile] + index]) * _SIZE
                dx, dy = x - load_repeated(table, at + _X), y - load_repeated(table, at + _Y)
                u = load_repeated(table, at + _U_DX) * dx + load_repeated(table, at + _U_DY) * dy
                v = load_repeated(table, at + _V_DY) * dy
                exponent = load_repeated(table, at + _REACH) - u * u - v * v
                w = 1.0 + load_repeated(table, at + _TILT_X) * dx + load_repeated(table, at + _TILT_Y) * dy
                w, own = at_least(w, MIN_INVERSE_DEPTH), load_repeated(table, at + _DEPTH)
                crossed = (exponent >= 0.0) & (own < depth * w)
                if bits(crossed):
                    alpha = where(crossed, at_most(MIN_ALPHA * exp2(at_least(exponent, 0.0)), MAX_ALPHA), 0.0)
                    light, crossing = light - alpha * light, own / w
                    nearer = (alpha >= SOLID_ALPHA) & (deepest < crossing)
                    deepest, place = where(nearer, crossing, deepest), where(nearer, lanes(index), place)
            store_some(transmittances, first, count, light)
            store_some(places, first, count, place)
