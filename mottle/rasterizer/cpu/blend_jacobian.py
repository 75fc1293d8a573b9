"""The per-pixel halves of J p and diag(J^T W J), and of J^T u for colours alone.

All retrace the visits that `blend` has recorded. Images are three planes, but for the picture.
"""

import numpy as np

from mottle.jit import inline, kernel
from mottle.rasterizer.conventions import MAX_ALPHA
from mottle.rasterizer.cpu.binning import TILE, Tiles
from mottle.rasterizer.cpu.ellipses import GEOMETRY_SIZE
from mottle.rasterizer.cpu.lanes import WIDTH, Lanes, lanes, lowest_bit, where
from mottle.rasterizer.cpu.maths import Vector, dot, mix, plus, scaled, times
from mottle.rasterizer.cpu.memory import Local, load, load_repeated, local_floats, prefetch, store
from mottle.rasterizer.cpu.shuffles import totals
from mottle.rasterizer.cpu.threads import Queue, claimed
from mottle.rasterizer.cpu.tile import (
    ALL_BLOCKS,
    BLOCK_SIZE,
    DEPTH_SUM,
    LOOKAHEAD,
    STATE_SIZE,
    copy_tile,
    cover,
    read_splat,
    start_tile,
)

# A row of tangents holds the change of colour, and if shapes change, the colour and the change of log(alpha).
TANGENT_SIZE, RECOLORING_SIZE = 16, 4
_COLOR, _TERMS = 3, 6
# The sums for the diagonal fill three vectors: colour (3) with mixed red and green, mixed blue, and shape.
CURVATURE_GROUPS = 3

_LIGHT_CHANGE = DEPTH_SUM  # no depth is blended here


@inline
def _visit(
    tiles: Tiles, tile: int, index: int, geometry: np.ndarray, features: np.ndarray
) -> tuple[int, int]:
    """The row and the blocks of a tile's visit."""
    start = tiles.starts[tile]
    coming = tiles.visits[start + min(index + LOOKAHEAD, tiles.visit_counts[tile] - 1)] >> WIDTH
    prefetch(geometry, coming * GEOMETRY_SIZE)
    prefetch(features, coming * features.shape[1])
    return tiles.visits[start + index] >> WIDTH, tiles.visits[start + index] & ALL_BLOCKS


@inline
def _open_tile(state: Local, image: Local, planes: np.ndarray, tiles: Tiles, tile: int) -> tuple[int, int]:
    """Clear the state, and copy the tile's part of `planes` to `image`. Returns its left and top."""
    across = planes.shape[2] // TILE
    left, top = tile % across * TILE, tile // across * TILE
    start_tile(state, left, top, tiles.width, tiles.height)
    copy_tile(image, planes, left, top, np.bool_(False))
    return left, top


@inline
def _repeated(values: np.ndarray, at: int) -> Vector:
    return load_repeated(values, at), load_repeated(values, at + 1), load_repeated(values, at + 2)


@inline
def load_three(state: Local, at: int) -> Vector:
    return load(state, at), load(state, at + WIDTH), load(state, at + 2 * WIDTH)


@inline
def _store_three(state: Local, at: int, color: Vector) -> None:
    store(state, at, color[0])
    store(state, at + WIDTH, color[1])
    store(state, at + 2 * WIDTH, color[2])


@kernel
def blend_tangent(
    queue: Queue,
    geometry: np.ndarray,
    tangents: np.ndarray,
    tiles: Tiles,
    background: np.ndarray,
    weights: np.ndarray,
    planes: np.ndarray,
) -> None:
    """Beside its light T a pixel carries the change dT.

    A splat's weight w = alpha T changes by dw = w dlog(alpha) + alpha dT, which dT then loses.
    """
    state, image = local_floats(STATE_SIZE), local_floats(STATE_SIZE)
    size = tangents.shape[1]
    for tile in claimed(queue):
        left, top = _open_tile(state, image, weights, tiles, tile)
        for index in range(tiles.visit_counts[tile]):
            row, blocks = _visit(tiles, tile, index, geometry, tangents)
            splat, recoloring = read_splat(geometry, row), _repeated(tangents, row * size)
            while blocks:
                at = lowest_bit(blocks) * BLOCK_SIZE
                blocks &= blocks - 1
                alpha, light, _, u, v = cover(state, at, splat)
                weight = alpha * light
                total = plus(load_three(state, at), scaled(weight, recoloring))
                if size == TANGENT_SIZE:
                    k0, k1, k2 = _repeated(tangents, row * size + _TERMS)
                    k3, k4, k5 = _repeated(tangents, row * size + _TERMS + 3)
                    log_alpha = k0 + v * (k2 + v * k5) + u * (k1 + v * k4 + u * k3)
                    light_change = load(state, at + _LIGHT_CHANGE)
                    change = alpha * light_change + where(alpha < MAX_ALPHA, weight * log_alpha, 0.0)
                    store(state, at + _LIGHT_CHANGE, light_change - change)
                    total = plus(total, scaled(change, _repeated(tangents, row * size + _COLOR)))
                _store_three(state, at, total)
        for at in range(0, STATE_SIZE, BLOCK_SIZE):
            behind = scaled(load(state, at + _LIGHT_CHANGE), _repeated(background, np.int64(0)))
            _store_three(state, at, times(plus(load_three(state, at), behind), load_three(image, at)))
        copy_tile(state, planes, left, top, np.bool_(True))


@kernel
def sum_colors(
    queue: Queue,
    geometry: np.ndarray,
    colors: np.ndarray,
    tiles: Tiles,
    planes: np.ndarray,
    squared: bool,
    share_starts: np.ndarray,
    shares: np.ndarray,
) -> None:
    """The planes times each splat's blend weight, or its square."""
    state, zero = local_floats(STATE_SIZE), lanes(0.0)
    for tile in claimed(queue):
        _open_tile(state, state, planes, tiles, tile)
        for index in range(tiles.visit_counts[tile]):
            row, blocks = _visit(tiles, tile, index, geometry, geometry)
            splat, sums = read_splat(geometry, row), (zero, zero, zero)
            while blocks:
                at = lowest_bit(blocks) * BLOCK_SIZE
                blocks &= blocks - 1
                alpha, light, _, _, _ = cover(state, at, splat)
                weight = alpha * light
                sums = plus(sums, scaled(weight * weight if squared else weight, load_three(state, at)))
            store(shares, (share_starts[tile] + index) * WIDTH, totals(sums))


@inline
def _add_terms(sums: tuple[Lanes, ...], factor: Lanes, u: Lanes, v: Lanes) -> tuple[Lanes, ...]:
    """Add `factor` times 1, u, v, u^2, u v and v^2."""
    by_u, by_v = factor * u, factor * v
    return plus(sums[:3], (factor, by_u, by_v)) + plus(sums[3:], (by_u * u, by_u * v, by_v * v))


@kernel
def sum_curvatures(
    queue: Queue,
    geometry: np.ndarray,
    colors: np.ndarray,
    tiles: Tiles,
    picture: np.ndarray,
    weights: np.ndarray,
    share_starts: np.ndarray,
    shares: np.ndarray,
) -> None:
    """The state's colour planes hold what lies behind the current splat, background included."""
    state, image, zero = local_floats(STATE_SIZE), local_floats(STATE_SIZE), lanes(0.0)
    group = share_starts[-1] * WIDTH
    for tile in claimed(queue):
        left, top = _open_tile(state, image, weights, tiles, tile)
        copy_tile(state, picture, left, top, np.bool_(False))
        for index in range(tiles.visit_counts[tile]):
            row, blocks = _visit(tiles, tile, index, geometry, colors)
            splat, color = read_splat(geometry, row), _repeated(colors, 4 * row)
            own = third = fourth = last = zero, zero, zero
            red = green = blue = low = own + own
            while blocks:
                at = lowest_bit(blocks) * BLOCK_SIZE
                blocks &= blocks - 1
                alpha, light, _, u, v = cover(state, at, splat)
                weight, pixel_weights = alpha * light, load_three(image, at)
                behind = plus(load_three(state, at), scaled(-weight, color))
                _store_three(state, at, behind)
                free = where(alpha < MAX_ALPHA, alpha, zero)
                slopes = mix(free * light, color, free / (alpha - 1.0), behind)
                weighted = times(pixel_weights, slopes)
                own = plus(own, scaled(weight * weight, pixel_weights))
                red = _add_terms(red, weight * weighted[0], u, v)
                green = _add_terms(green, weight * weighted[1], u, v)
                blue = _add_terms(blue, weight * weighted[2], u, v)
                shape = dot(weighted, slopes)
                low = _add_terms(low, shape, u, v)
                uuu, uuv, uvv, vvv = (
                    shape * u * u * u,
                    shape * u * u * v,
                    shape * v * v * u,
                    shape * v * v * v,
                )
                third = plus(third, (uuu, uuv, uvv))
                fourth = plus(fourth, (vvv, uuu * u, uuu * v))
                last = plus(last, (uuv * v, vvv * u, vvv * v))
            at = (share_starts[tile] + index) * WIDTH
            store(shares, at, totals(own + red + green))
            store(shares, at + group, totals(blue))
            store(shares, at + 2 * group, totals(low + third + fourth + last))
