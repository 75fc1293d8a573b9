"""The blend that training spends its time in: as blend.py, with only three colours and alpha.

A job is one tile, made of 32 strips of 4x2 pixels, and a lane of a half is one pixel of a strip. Most splats are a few
pixels wide, so strips waste fewer lanes than blocks do, and all the sums of the gradient stay in registers.
"""

from typing import NamedTuple

import numpy as np

from mottle.jit import inline, kernel
from mottle.rasterizer.conventions import MAX_ALPHA, MIN_TRANSMITTANCE
from mottle.rasterizer.cpu.binning import TILE, Tiles
from mottle.rasterizer.cpu.blend import sum_visits
from mottle.rasterizer.cpu.ellipses import GEOMETRY_SIZE, REACH, SLACK, U_DX, U_DY, V_DY, X, Y
from mottle.rasterizer.cpu.lanes import (
    HALF_WIDTH,
    WIDTH,
    Lanes,
    bits,
    half,
    lane_numbers,
    lowest_bit,
    multiply_add,
    sqrt,
    where,
)
from mottle.rasterizer.cpu.maths import LN2
from mottle.rasterizer.cpu.memory import (
    Local,
    load_half,
    load_strip,
    local_floats,
    prefetch,
    store,
    store_strip,
)
from mottle.rasterizer.cpu.shuffles import half_totals
from mottle.rasterizer.cpu.threads import Queue, claimed, run
from mottle.rasterizer.cpu.tile import BATCH, FEATURES, LOOKAHEAD, alpha_at
from mottle.rasterizer.cpu.workspace import Workspace

ALPHA_PLANE = 3  # after the colours

_STRIPS = 32
# A tile's state holds, strip by strip, one half for each of these. The gradient keeps the pixels' own in the colours.
_RED, _GREEN, _BLUE, _LIGHT, _OWED, _PIXEL_X, _PIXEL_Y = (HALF_WIDTH * index for index in range(7))
_STRIP_SIZE = 8 * HALF_WIDTH
_STATE_SIZE = _STRIPS * _STRIP_SIZE
_ACROSS, _DOWN = np.array([0.5, 1.5, 2.5, 3.5] * 2, np.float32), np.array([0.5] * 4 + [1.5] * 4, np.float32)
_SLOPE = 2 * LN2
_FACTORS = np.array(
    [_SLOPE, _SLOPE, _SLOPE**2 / 2, _SLOPE**2, _SLOPE**2 / 2, *[1] * 7, _SLOPE, 1, 1, 1], np.float32
)
_MARGIN = 0.01  # pixels, for rounding


class Drawn(NamedTuple):
    planes: np.ndarray  # [4, height, width], padded with zeros to whole tiles
    strips: np.ndarray  # [pairs] beside the tiles' `visits`: a bit for each strip that the splat reached


def planes_shape(width: int, height: int) -> tuple[int, int, int]:
    return ALPHA_PLANE + 1, height + -height % TILE, width + -width % TILE


def blend_colors(
    geometry: np.ndarray, colors: np.ndarray, tiles: Tiles, background: np.ndarray, space: Workspace
) -> Drawn:
    """The first three of `colors` [N, 4] over `background` [3]."""
    drawn = Drawn(
        space.empty("planes", planes_shape(tiles.width, tiles.height)),
        space.empty("strips", tiles.rows.shape, np.uint32),
    )
    run(_blend_colors, len(tiles.visit_counts), geometry, colors, tiles, background, *drawn)
    return drawn


def blend_colors_grad(
    geometry: np.ndarray,
    colors: np.ndarray,
    tiles: Tiles,
    drawn: Drawn,
    planes_grad: np.ndarray,
    space: Workspace,
) -> np.ndarray:
    """[N, 16] as `blend_grad` gives them, with zeros for depth, a fourth feature and PULL_XY."""
    return sum_visits(_blend_colors_grad, geometry, colors, tiles, (*drawn, planes_grad), space)


@inline
def _corner(strip: int) -> tuple[int, int]:
    """In its tile. The numbering is the one that `_reached` gets most cheaply."""
    return 8 * (strip >> 4) + 4 * (strip & 1), strip & 14


@inline
def _start(state: Local, left: int, top: int, width: int, height: int) -> None:
    for strip in range(_STRIPS):
        at, (across, down) = strip * _STRIP_SIZE, _corner(strip)
        x, y = load_half(_ACROSS, 0) + (left + across), load_half(_DOWN, 0) + (top + down)
        store(state, at + _LIGHT, where((x < width) & (y < height), 1.0, 0.0))
        store(state, at + _PIXEL_X, x)
        store(state, at + _PIXEL_Y, y)


@inline
def _lit(state: Local) -> int:
    lit = 0
    for strip in range(_STRIPS):
        lit |= (bits(load_half(state, strip * _STRIP_SIZE + _LIGHT) >= MIN_TRANSMITTANCE) != 0) << strip
    return lit


@inline
def _reached(geometry: np.ndarray, row: int, left: np.float32, rows_y: Lanes) -> int:
    """A bit for each strip that the splat shows in. A lane is one row of the tile, of which it covers a span."""
    dy, inverse = rows_y - geometry[row, Y], np.float32(1) / geometry[row, U_DX]
    v = dy * geometry[row, V_DY]
    middle = (geometry[row, X] - left) - dy * (geometry[row, U_DY] * inverse)
    radius = sqrt(geometry[row, REACH] * np.float32(SLACK) - v * v) * inverse  # NaN where it covers none
    first, last = middle - radius, middle + radius
    even = odd = 0
    for pair in range(2):
        start, shift = 8 * pair + 0.5, 16 * pair
        even |= bits((first <= start + 3 + _MARGIN) & (last >= start - _MARGIN)) << shift
        odd |= bits((first <= start + 7 + _MARGIN) & (last >= start + 4 - _MARGIN)) << shift
    return (even | even >> 1) & 0x55555555 | (odd | odd << 1) & 0xAAAAAAAA


@inline
def _read(geometry: np.ndarray, row: int) -> tuple[Lanes, ...]:
    return (
        half(geometry[row, X]),
        half(geometry[row, Y]),
        half(geometry[row, U_DX]),
        half(geometry[row, U_DY]),
        half(geometry[row, V_DY]),
        half(geometry[row, REACH]),
    )


@inline
def _cover(state: Local, at: int, splat: tuple[Lanes, ...]) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Dim a strip by a splat. Returns alpha, the blend weight, u and v."""
    light = load_half(state, at + _LIGHT)
    alpha, _, u, v = alpha_at(load_half(state, at + _PIXEL_X), load_half(state, at + _PIXEL_Y), light, splat)
    store(state, at + _LIGHT, multiply_add(-alpha, light, light))
    return alpha, alpha * light, u, v


@kernel
def _blend_colors(
    queue: Queue,
    geometry: np.ndarray,
    colors: np.ndarray,
    tiles: Tiles,
    background: np.ndarray,
    planes: np.ndarray,
    strips: np.ndarray,
) -> None:
    state, (_, height, stride) = local_floats(_STATE_SIZE), planes.shape
    rows, visits, across = tiles.rows, tiles.visits, stride // TILE
    for tile in claimed(queue):
        left, top = tile % across * TILE, tile // across * TILE
        _start(state, left, top, tiles.width, tiles.height)
        for at in range(0, _STATE_SIZE, _STRIP_SIZE):
            for channel in range(3):
                store(state, at + channel * HALF_WIDTH, half(0.0))
        rows_y, place, end = lane_numbers() + (top + 0.5), tiles.starts[tile], tiles.starts[tile + 1]
        visit, lit = place, _lit(state)
        while lit and place < end:
            # Culling has a loop of its own, without branches, so that its cache misses overlap.
            first = visit
            for index in range(place, min(place + BATCH, end)):
                prefetch(geometry, rows[np.uint64(min(index + BATCH, end - 1))] * GEOMETRY_SIZE)
                row = np.uint32(rows[np.uint64(index)])
                prefetch(colors, row * FEATURES)
                reached = lit & _reached(geometry, row, np.float32(left), rows_y)
                visits[np.uint64(visit)], strips[np.uint64(visit)] = np.int64(row) << WIDTH, reached
                visit += reached != 0
            place += BATCH

            for index in range(first, visit):
                row, reached = (
                    np.uint32(visits[np.uint64(index)] >> WIDTH),
                    np.int64(strips[np.uint64(index)]),
                )
                splat = _read(geometry, row)
                red, green, blue = half(colors[row, 0]), half(colors[row, 1]), half(colors[row, 2])
                while reached:
                    at = lowest_bit(reached) * _STRIP_SIZE
                    reached &= reached - 1
                    _, weight, _, _ = _cover(state, at, splat)
                    store(state, at + _RED, load_half(state, at + _RED) + weight * red)
                    store(state, at + _GREEN, load_half(state, at + _GREEN) + weight * green)
                    store(state, at + _BLUE, load_half(state, at + _BLUE) + weight * blue)
            lit = _lit(state)
        tiles.visit_counts[tile] = visit - tiles.starts[tile]

        for strip in range(_STRIPS):
            at, (x, y) = strip * _STRIP_SIZE, _corner(strip)
            light, to = (
                load_half(state, at + _LIGHT),
                (top + y) * stride + left + x,
            )  # zero only outside the image
            for channel in range(3):
                color = load_half(state, at + channel * HALF_WIDTH) + light * background[channel]
                store_strip(planes, to + channel * height * stride, stride, color)
            store_strip(
                planes, to + ALPHA_PLANE * height * stride, stride, where(light > 0.0, 1.0 - light, 0.0)
            )


@kernel
def _blend_colors_grad(
    queue: Queue,
    geometry: np.ndarray,
    colors: np.ndarray,
    tiles: Tiles,
    planes: np.ndarray,
    strips: np.ndarray,
    planes_grad: np.ndarray,
    share_starts: np.ndarray,
    shares: np.ndarray,
) -> None:
    """As `_blend_grad`. Alpha is 1 less the light that is left, so its gradient acts like a negative background."""
    state, (_, height, stride), zero = local_floats(_STATE_SIZE), planes.shape, half(0.0)
    for tile in claimed(queue):
        left, top = tile % (stride // TILE) * TILE, tile // (stride // TILE) * TILE
        _start(state, left, top, tiles.width, tiles.height)
        for strip in range(_STRIPS):
            at, (across, down) = strip * _STRIP_SIZE, _corner(strip)
            source = (top + down) * stride + left + across
            of_alpha = source + ALPHA_PLANE * height * stride
            owed = load_strip(planes_grad, of_alpha, stride) * (load_strip(planes, of_alpha, stride) - 1.0)
            for channel in range(3):
                grad = load_strip(planes_grad, source + channel * height * stride, stride)
                owed += grad * load_strip(planes, source + channel * height * stride, stride)
                store(state, at + channel * HALF_WIDTH, grad)
            store(state, at + _OWED, owed)

        start, count = tiles.starts[tile], tiles.visit_counts[tile]
        to = share_starts[tile] * WIDTH
        for index in range(start, start + count):
            coming = tiles.visits[np.uint64(min(index + LOOKAHEAD, start + count - 1))] >> WIDTH
            prefetch(geometry, coming * GEOMETRY_SIZE)
            prefetch(colors, coming * FEATURES)
            row, reached = (
                np.uint32(tiles.visits[np.uint64(index)] >> WIDTH),
                np.int64(strips[np.uint64(index)]),
            )
            splat = _read(geometry, row)
            red, green, blue = half(colors[row, 0]), half(colors[row, 1]), half(colors[row, 2])
            x = y = xx = xy = yy = log_opacity = reds = greens = blues = absgrad = weights = zero
            while reached:
                at = lowest_bit(reached) * _STRIP_SIZE
                reached &= reached - 1
                alpha, weight, u, v = _cover(state, at, splat)
                g0, g1, g2 = (
                    load_half(state, at + _RED),
                    load_half(state, at + _GREEN),
                    load_half(state, at + _BLUE),
                )
                reds, greens, blues = reds + weight * g0, greens + weight * g1, blues + weight * g2
                worth, weights = weight * (g0 * red + g1 * green + g2 * blue), weights + weight
                owed = load_half(state, at + _OWED) - worth
                store(state, at + _OWED, owed)
                by_log_alpha = where(alpha < MAX_ALPHA, worth - owed * (alpha / (1.0 - alpha)), zero)
                slope_x, slope_y = splat[2] * u, splat[3] * u + splat[4] * v  # each less a factor of 2 ln 2
                by_x, by_y = by_log_alpha * slope_x, by_log_alpha * slope_y
                x, y, absgrad = x + by_x, y + by_y, absgrad + (abs(by_x) + abs(by_y))
                xx, xy, yy = xx + by_x * slope_x, xy + by_x * slope_y, yy + by_y * slope_y
                log_opacity += by_log_alpha
            store(shares, to, half_totals((x, y, xx, xy, yy, log_opacity)) * load_half(_FACTORS, 0))
            totals = half_totals((reds, greens, blues, zero, absgrad, weights))
            store(shares, to + HALF_WIDTH, totals * load_half(_FACTORS, HALF_WIDTH))
            to += WIDTH
