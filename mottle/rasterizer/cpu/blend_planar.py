"""The `blend_planar` stage and its gradient, on the tiles, blocks and lanes of tile.py.

A pixel keeps the weighted mean of its depths and their `spread`, the weighted sum of squares about that mean,
which does not cancel as raw moments would. The distortion is alpha times the spread.
"""

from typing import NamedTuple

import numpy as np

from mottle.jit import inline, kernel
from mottle.rasterizer.conventions import (
    MAX_ALPHA,
    MEDIAN_TRANSMITTANCE,
    MIN_ALPHA,
    MIN_INVERSE_DEPTH,
    MIN_TRANSMITTANCE,
    SURFEL_FLOOR,
)
from mottle.rasterizer.cpu.binning import TILE, Tiles
from mottle.rasterizer.cpu.blend import sum_visits
from mottle.rasterizer.cpu.ellipses import DEPTH, GEOMETRY_SIZE, REACH, U_DX, U_DY, V_DY, X, Y, touches
from mottle.rasterizer.cpu.lanes import (
    WIDTH,
    Lanes,
    Mask,
    at_least,
    at_most,
    bits,
    floor,
    lane_numbers,
    lanes,
    lowest_bit,
    multiply_add,
    where,
)
from mottle.rasterizer.cpu.maths import LN2, exp2
from mottle.rasterizer.cpu.memory import Local, load, load_repeated, local_floats, prefetch, store
from mottle.rasterizer.cpu.shuffles import totals
from mottle.rasterizer.cpu.threads import Queue, claimed, job_count, run
from mottle.rasterizer.cpu.tile import (
    ALL_BLOCKS,
    BATCH,
    BLOCK,
    BLOCK_SIZE,
    LIGHT,
    LOOKAHEAD,
    OWED,
    PIXEL_X,
    PIXEL_Y,
    STATE_SIZE,
    read_splat,
    start_tile,
)
from mottle.rasterizer.cpu.workspace import Workspace
from mottle.rasterizer.stages import MAX_CHANNELS, PLANAR, SHAPE

_PLANAR_SIZE, _TILT, _NORMAL = len(PLANAR), PLANAR.index("tilt_x"), PLANAR.index("normal_x")
# A tile's image holds, block by block, one vector for each plane of SHAPE and then for each channel.
_PLANES = len(SHAPE)
_ALPHA, _DEPTH, _MEDIAN, _SPREAD, _NORMALS = range(0, 5 * WIDTH, WIDTH)
_COLORS = WIDTH * _PLANES
_STRIDE = WIDTH * (_PLANES + MAX_CHANNELS)
_IMAGE_SIZE = WIDTH * _STRIDE
_SUMS_SIZE = WIDTH * MAX_CHANNELS


class _Hit(NamedTuple):
    dx: Lanes
    dy: Lanes
    u: Lanes
    v: Lanes
    falloff: Lanes  # coverage is opacity * 2^-falloff
    on_plane: Mask  # False where a surfel's floor shows, or a Gaussian's depth is capped
    farness: Lanes  # the depth over the centre's
    alpha: Lanes
    light: Lanes  # before this planar splat
    is_median: Mask


def blend_planar(
    bounds: np.ndarray,
    planar: np.ndarray,
    features: np.ndarray,
    channels: int,
    tiles: Tiles,
    surfels: bool,
    orthographic: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The fields of `PlanarLayers`."""
    color = np.empty((tiles.height, tiles.width, channels), np.float32)
    shape = np.empty((_PLANES, tiles.height, tiles.width), np.float32)
    across = job_count(tiles.width, TILE)
    run(
        _blend_planar,
        len(tiles.visit_counts),
        bounds,
        planar,
        features,
        tiles,
        across,
        bool(surfels),
        bool(orthographic),
        color,
        shape,
    )
    return color, shape


def blend_planar_grad(
    planar: np.ndarray,
    features: np.ndarray,
    tiles: Tiles,
    surfels: bool,
    orthographic: bool,
    images: tuple[np.ndarray, ...],
) -> np.ndarray:
    """[2, N, 16] the gradients of the planar splats and the features. `images` are the layers, then their gradient."""
    given = job_count(tiles.width, TILE), bool(surfels), bool(orthographic), *images
    return sum_visits(_blend_planar_grad, planar, features, tiles, given, Workspace(), 2).reshape(
        2, -1, WIDTH
    )


@inline
def _copy(image: Local, color: np.ndarray, shape: np.ndarray, left: int, top: int, outward: bool) -> None:
    height, width, channels = color.shape
    for y in range(min(TILE, height - top)):
        for x in range(min(TILE, width - left)):
            at = (y // BLOCK * BLOCK + x // BLOCK) * _STRIDE + y % BLOCK * BLOCK + x % BLOCK
            for plane in range(_PLANES):
                if outward:
                    shape[plane, top + y, left + x] = image[at + plane * WIDTH]
                else:
                    image[at + plane * WIDTH] = shape[plane, top + y, left + x]
            for channel in range(channels):
                if outward:
                    color[top + y, left + x, channel] = image[at + _COLORS + channel * WIDTH]
                else:
                    image[at + _COLORS + channel * WIDTH] = color[top + y, left + x, channel]


@inline
def _clear(values: Local, size: int) -> None:
    for at in range(0, size, WIDTH):
        store(values, at, 0.0)


@inline
def _add(values: Local, at: int, amount: Lanes) -> None:
    store(values, at, load(values, at) + amount)


@inline
def _hit(state: Local, at: int, planar: np.ndarray, start: int, surfels: bool, orthographic: bool) -> _Hit:
    """Dim a block by a planar splat. Both passes call this, and must agree to the bit on every decision."""
    dx = load(state, at + PIXEL_X) - load_repeated(planar, start + X)
    dy = load(state, at + PIXEL_Y) - load_repeated(planar, start + Y)
    u = multiply_add(load_repeated(planar, start + U_DX), dx, load_repeated(planar, start + U_DY) * dy)
    v = load_repeated(planar, start + V_DY) * dy
    falloff = multiply_add(u, u, v * v)
    inverse_depth = multiply_add(load_repeated(planar, start + _TILT + 1), dy, 1.0)
    inverse_depth = multiply_add(load_repeated(planar, start + _TILT), dx, inverse_depth)
    ahead = 2.0 - inverse_depth if orthographic else inverse_depth  # positive in front of the camera
    if surfels:
        farness = ahead if orthographic else 1.0 / ahead
        if not orthographic:
            falloff = falloff * farness * farness
        flooring = multiply_add(dx, dx, dy * dy) * (0.5 / LN2 / SURFEL_FLOOR)
        on_plane = (ahead > 0.0) & (falloff <= flooring)
        falloff, farness = where(on_plane, falloff, flooring), where(on_plane, farness, 1.0)
    else:
        on_plane, farness = ahead > MIN_INVERSE_DEPTH, at_least(ahead, MIN_INVERSE_DEPTH)
        if not orthographic:
            farness = 1.0 / farness
    exponent, light = load_repeated(planar, start + REACH) - falloff, load(state, at + LIGHT)
    taken = (exponent >= 0.0) & (light >= MIN_TRANSMITTANCE)
    alpha = where(taken, at_most(MIN_ALPHA * exp2(at_least(exponent, 0.0)), MAX_ALPHA), 0.0)
    left = multiply_add(-alpha, light, light)
    store(state, at + LIGHT, left)
    is_median = (light > MEDIAN_TRANSMITTANCE) & (left <= MEDIAN_TRANSMITTANCE)
    return _Hit(dx, dy, u, v, falloff, on_plane, farness, alpha, light, is_median)


@kernel
def _blend_planar(
    queue: Queue,
    bounds: np.ndarray,
    planar: np.ndarray,
    features: np.ndarray,
    tiles: Tiles,
    across: int,
    surfels: bool,
    orthographic: bool,
    color: np.ndarray,
    shape: np.ndarray,
) -> None:
    state, image = local_floats(STATE_SIZE), local_floats(_IMAGE_SIZE)
    channels, feature_size = color.shape[2], features.shape[1]
    block_y = floor(lane_numbers() * (1 / BLOCK))
    block_x = lane_numbers() - BLOCK * block_y
    for tile in claimed(queue):
        left, top = tile % across * TILE, tile // across * TILE
        lit = start_tile(state, left, top, tiles.width, tiles.height)
        _clear(image, np.int64(_IMAGE_SIZE))
        first_x, first_y = BLOCK * block_x + left + 0.5, BLOCK * block_y + top + 0.5
        visit, end = tiles.starts[tile], tiles.starts[tile + 1]
        for place in range(tiles.starts[tile], end):
            if place % BATCH == 0:
                lit = 0
                for block in range(WIDTH):
                    lit |= (bits(load(state, block * BLOCK_SIZE + LIGHT) >= MIN_TRANSMITTANCE) != 0) << block
                if not lit:
                    break
            row, coming = np.int64(tiles.rows[place]), np.int64(tiles.rows[min(place + LOOKAHEAD, end - 1)])
            prefetch(bounds, coming * GEOMETRY_SIZE)
            prefetch(planar, coming * _PLANAR_SIZE)
            prefetch(features, coming * feature_size)
            x, y, u_dx, u_dy, v_dy, reach = read_splat(bounds, row)
            dx, dy = first_x - x, first_y - y
            blocks = lit & bits(touches(u_dx, u_dy, v_dy, reach, dx, dy, dx + (BLOCK - 1), dy + (BLOCK - 1)))
            start, reached = row * _PLANAR_SIZE, 0
            while blocks:
                block = lowest_bit(blocks)
                blocks &= blocks - 1
                hit, at = (
                    _hit(state, block * BLOCK_SIZE, planar, start, surfels, orthographic),
                    block * _STRIDE,
                )
                if not bits(hit.alpha > 0.0):
                    continue
                reached |= 1 << block
                weight, depth = hit.alpha * hit.light, load_repeated(planar, start + DEPTH) * hit.farness
                before, away = load(image, at + _ALPHA), depth - load(image, at + _DEPTH)
                move = away * (weight / at_least(before + weight, MIN_ALPHA / 2))
                store(image, at + _ALPHA, before + weight)
                _add(image, at + _DEPTH, move)
                _add(image, at + _SPREAD, before * away * move)
                _add(image, at + _MEDIAN, where(hit.is_median, depth, 0.0))
                for axis in range(3):
                    _add(
                        image,
                        at + _NORMALS + axis * WIDTH,
                        weight * load_repeated(planar, start + _NORMAL + axis),
                    )
                for channel in range(channels):
                    own = load_repeated(features, row * feature_size + channel)
                    _add(image, at + _COLORS + channel * WIDTH, weight * own)
            tiles.visits[visit] = row << WIDTH | reached
            visit += reached != 0
        tiles.visit_counts[tile] = visit - tiles.starts[tile]

        for at in range(0, _IMAGE_SIZE, _STRIDE):
            store(image, at + _DEPTH, load(image, at + _ALPHA) * load(image, at + _DEPTH))
            store(image, at + _SPREAD, load(image, at + _ALPHA) * load(image, at + _SPREAD))
        _copy(image, color, shape, left, top, np.bool_(True))


@kernel
def _blend_planar_grad(
    queue: Queue,
    planar: np.ndarray,
    features: np.ndarray,
    tiles: Tiles,
    across: int,
    surfels: bool,
    orthographic: bool,
    color: np.ndarray,
    shape: np.ndarray,
    color_grad: np.ndarray,
    shape_grad: np.ndarray,
    share_starts: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Walks front to back, with `worth` and `owed` as in `_blend_grad`.

    By a planar splat's weight w, the distortion changes by alpha (z - mean)^2 + spread, which sums to twice itself;
    by its depth z, it changes by 2 w alpha (z - mean).
    """
    state, drawn, grad = local_floats(STATE_SIZE), local_floats(_IMAGE_SIZE), local_floats(_IMAGE_SIZE)
    sums, zero = local_floats(_SUMS_SIZE), lanes(0.0)
    channels, feature_size = color.shape[2], features.shape[1]
    _clear(sums, np.int64(_SUMS_SIZE))
    for tile in claimed(queue):
        left, top, count = tile % across * TILE, tile // across * TILE, tiles.visit_counts[tile]
        if count == 0:
            continue
        start_tile(state, left, top, tiles.width, tiles.height)
        _clear(drawn, np.int64(_IMAGE_SIZE))
        _clear(grad, np.int64(_IMAGE_SIZE))
        _copy(drawn, color, shape, left, top, np.bool_(False))
        _copy(grad, color_grad, shape_grad, left, top, np.bool_(False))
        for block in range(WIDTH):
            at = block * _STRIDE
            alpha, by_distortion = at_least(load(drawn, at + _ALPHA), MIN_ALPHA / 2), load(grad, at + _SPREAD)
            owed = by_distortion * load(drawn, at + _SPREAD)
            _add(grad, at + _ALPHA, owed / alpha)
            owed = owed + load(grad, at + _ALPHA) * load(drawn, at + _ALPHA)
            owed += load(grad, at + _DEPTH) * load(drawn, at + _DEPTH)
            for plane in range(at + _NORMALS, at + _COLORS + channels * WIDTH, WIDTH):
                owed += load(grad, plane) * load(drawn, plane)
            store(state, block * BLOCK_SIZE + OWED, owed)
            store(drawn, at + _DEPTH, load(drawn, at + _DEPTH) / alpha)
            store(grad, at + _SPREAD, by_distortion * alpha)

        for index in range(count):
            visit = tiles.visits[tiles.starts[tile] + index]
            coming = tiles.visits[tiles.starts[tile] + min(index + LOOKAHEAD, count - 1)] >> WIDTH
            prefetch(planar, coming * _PLANAR_SIZE)
            prefetch(features, coming * feature_size)
            row, blocks = visit >> WIDTH, visit & ALL_BLOCKS
            start = row * _PLANAR_SIZE
            x = y = xx = xy = yy = log_opacity = centre_depth = tilt_x = tilt_y = absgrad = weights = zero
            normal_x = normal_y = normal_z = zero
            _clear(sums, channels * WIDTH)
            while blocks:
                block = lowest_bit(blocks)
                blocks &= blocks - 1
                hit, at = (
                    _hit(state, block * BLOCK_SIZE, planar, start, surfels, orthographic),
                    block * _STRIDE,
                )
                weight, depth = hit.alpha * hit.light, load_repeated(planar, start + DEPTH) * hit.farness
                away, by_depth_sum = depth - load(drawn, at + _DEPTH), load(grad, at + _DEPTH)
                by_away = load(grad, at + _SPREAD) * away
                worth = load(grad, at + _ALPHA) + by_depth_sum * depth + by_away * away
                for axis in range(3):
                    worth += load(grad, at + _NORMALS + axis * WIDTH) * load_repeated(
                        planar, start + _NORMAL + axis
                    )
                for channel in range(channels):
                    by_channel = load(grad, at + _COLORS + channel * WIDTH)
                    worth += by_channel * load_repeated(features, row * feature_size + channel)
                    _add(sums, channel * WIDTH, weight * by_channel)
                owed = load(state, block * BLOCK_SIZE + OWED) - weight * worth
                store(state, block * BLOCK_SIZE + OWED, owed)
                alpha = hit.alpha
                by_log_alpha = where(alpha < MAX_ALPHA, weight * worth - owed * (alpha / (1.0 - alpha)), zero)
                by_depth = weight * (by_depth_sum + 2.0 * by_away) + where(
                    hit.is_median, load(grad, at + _MEDIAN), zero
                )

                by_log_inverse_depth, by_ellipse, by_floor = -by_depth * depth, by_log_alpha, zero
                if surfels:
                    by_log_inverse_depth += by_log_alpha * (2 * LN2) * hit.falloff
                    by_ellipse = by_log_alpha if orthographic else by_log_alpha * hit.farness * hit.farness
                    by_ellipse = where(hit.on_plane, by_ellipse, zero)
                    by_floor = where(hit.on_plane, zero, by_log_alpha * (1 / SURFEL_FLOOR))
                by_inverse_depth = by_log_inverse_depth * hit.farness
                if orthographic:
                    by_inverse_depth = -by_depth * load_repeated(planar, start + DEPTH)
                by_inverse_depth = where(hit.on_plane, by_inverse_depth, zero)
                slope_x = 2 * LN2 * load_repeated(planar, start + U_DX) * hit.u
                slope_y = (
                    load_repeated(planar, start + U_DY) * hit.u + load_repeated(planar, start + V_DY) * hit.v
                )
                slope_y *= 2 * LN2
                by_x = (
                    by_ellipse * slope_x
                    + by_floor * hit.dx
                    - by_inverse_depth * load_repeated(planar, start + _TILT)
                )
                by_y = (
                    by_ellipse * slope_y
                    + by_floor * hit.dy
                    - by_inverse_depth * load_repeated(planar, start + _TILT + 1)
                )
                x, y, absgrad = x + by_x, y + by_y, absgrad + (abs(by_x) + abs(by_y))
                a, b = (hit.u, hit.v) if surfels else (slope_x, slope_y)
                xx, xy, yy = xx + by_ellipse * a * a, xy + by_ellipse * a * b, yy + by_ellipse * b * b
                log_opacity, weights = log_opacity + by_log_alpha, weights + weight
                centre_depth += by_depth * hit.farness
                tilt_x, tilt_y = tilt_x + by_inverse_depth * hit.dx, tilt_y + by_inverse_depth * hit.dy
                normal_x += weight * load(grad, at + _NORMALS)
                normal_y += weight * load(grad, at + _NORMALS + WIDTH)
                normal_z += weight * load(grad, at + _NORMALS + 2 * WIDTH)
            share = share_starts[tile] + index
            of_geometry = x, y, 0.5 * xx, xy, 0.5 * yy, log_opacity, centre_depth, zero
            of_plane = tilt_x, tilt_y, absgrad, weights, normal_x, normal_y, normal_z
            store(shares, share * WIDTH, totals(of_geometry + of_plane))
            of_features = _four(sums, np.int64(0))
            if channels <= 4:
                total = totals(of_features)
            else:
                total = totals(
                    of_features
                    + _four(sums, np.int64(4))
                    + _four(sums, np.int64(8))
                    + _four(sums, np.int64(12))
                )
            store(shares, (shares.shape[1] + share) * WIDTH, total)


@inline
def _four(values: Local, first: int) -> tuple[Lanes, ...]:
    at = first * WIDTH
    return (
        load(values, at),
        load(values, at + WIDTH),
        load(values, at + 2 * WIDTH),
        load(values, at + 3 * WIDTH),
    )
