"""The `blend` stage and its gradient, on the tiles, blocks and lanes of tile.py.

Splats come nearest first, and each visits only the blocks that it touches and that still let light through.
"""

from collections.abc import Callable

import numpy as np

from mottle.jit import kernel
from mottle.rasterizer.conventions import MAX_ALPHA, MIN_TRANSMITTANCE
from mottle.rasterizer.cpu.binning import TILE, Tiles
from mottle.rasterizer.cpu.ellipses import GEOMETRY_SIZE, touches
from mottle.rasterizer.cpu.lanes import (
    WIDTH,
    bits,
    floor,
    lane_numbers,
    lanes,
    lowest_bit,
    where,
)
from mottle.rasterizer.cpu.maths import LN2
from mottle.rasterizer.cpu.memory import (
    load,
    local_floats,
    local_integers,
    prefetch,
    store,
)
from mottle.rasterizer.cpu.shuffles import totals
from mottle.rasterizer.cpu.threads import Queue, claimed, run, thread_count
from mottle.rasterizer.cpu.tile import (
    ALL_BLOCKS,
    ALPHA,
    BATCH,
    BLOCK,
    BLOCK_SIZE,
    DEPTH_SUM,
    FEATURES,
    LIGHT,
    LOOKAHEAD,
    OWED,
    PLANES,
    STATE_SIZE,
    copy_tile,
    cover,
    planes_shape,
    read_splat,
    read_values,
    start_tile,
)
from mottle.rasterizer.cpu.workspace import Workspace

# Columns of the sums that `blend_grad` returns. The first eight are GEOMETRY_GRAD.
FEATURES_GRAD, ABSGRAD, WEIGHT, PULL_XY = 8, 12, 13, 14


_PICKS = 512


def blend(
    geometry: np.ndarray, features: np.ndarray, tiles: Tiles, background: np.ndarray, space: Workspace
) -> np.ndarray:
    """The planes of `features` [N, 4] over `background` [4]."""
    planes = space.empty("planes", planes_shape(tiles.width, tiles.height))
    run(_blend, len(tiles.visit_counts), geometry, features, tiles, background, planes)
    return planes


def blend_grad(
    geometry: np.ndarray,
    features: np.ndarray,
    tiles: Tiles,
    planes: np.ndarray,
    planes_grad: np.ndarray,
    space: Workspace,
) -> np.ndarray:
    """[N, 16] each splat's gradients and statistics, for `tiles` that `blend` has drawn."""
    return sum_visits(_blend_grad, geometry, features, tiles, (planes, planes_grad), space)


def sum_visits(
    retrace: Callable[..., None],
    geometry: np.ndarray,
    features: np.ndarray,
    tiles: Tiles,
    given: tuple[object, ...],
    space: Workspace,
    groups: int = 1,
) -> np.ndarray:
    """[groups N, 16] each splat's sum of what the kernel `retrace` finds at its visits, group after group.

    Tiles first write their shares apart. These are then added in tile order, whatever the threads did.
    """
    share_starts = np.concatenate([[0], tiles.visit_counts.cumsum()])
    shares = space.empty("shares", (groups, int(share_starts[-1]), WIDTH))
    run(retrace, len(tiles.visit_counts), geometry, features, tiles, *given, share_starts, shares)
    sums = space.empty("sums", (groups, len(geometry), WIDTH))
    for group in range(groups):
        run(_add_shares, thread_count(), tiles, share_starts, shares[group], sums[group])
    return sums.reshape(-1, WIDTH)


@kernel
def _blend(
    queue: Queue,
    geometry: np.ndarray,
    features: np.ndarray,
    tiles: Tiles,
    background: np.ndarray,
    planes: np.ndarray,
) -> None:
    state, batch = local_floats(STATE_SIZE), local_integers(BATCH)
    rows, visits, across = tiles.rows, tiles.visits, planes.shape[2] // TILE
    block_y = floor(lane_numbers() * (1 / BLOCK))
    block_x = lane_numbers() - BLOCK * block_y
    for tile in claimed(queue):
        left, top = tile % across * TILE, tile // across * TILE
        lit = start_tile(state, left, top, tiles.width, tiles.height)
        first_x, first_y = BLOCK * block_x + left + 0.5, BLOCK * block_y + top + 0.5
        place, end = tiles.starts[tile], tiles.starts[tile + 1]
        visit = place
        while lit and place < end:
            # Culling has a loop of its own, without branches, so that its cache misses overlap.
            kept = 0
            for index in range(place, min(place + BATCH, end)):
                prefetch(geometry, rows[min(index + BATCH, end - 1)] * GEOMETRY_SIZE)
                row = np.int64(rows[index])
                prefetch(features, row * FEATURES)
                x, y, u_dx, u_dy, v_dy, reach = read_splat(geometry, row)
                dx, dy = first_x - x, first_y - y
                blocks = lit & bits(
                    touches(u_dx, u_dy, v_dy, reach, dx, dy, dx + (BLOCK - 1), dy + (BLOCK - 1))
                )
                batch[kept] = row << WIDTH | blocks
                kept += blocks != 0
            place += BATCH

            for index in range(kept):
                row, blocks = batch[index] >> WIDTH, batch[index] & ALL_BLOCKS
                splat, values = read_splat(geometry, row), read_values(geometry, features, row)
                reached = 0
                while blocks:
                    block = lowest_bit(blocks)
                    blocks &= blocks - 1
                    at = block * BLOCK_SIZE
                    alpha, light, taken, _, _ = cover(state, at, splat)
                    weight = alpha * light
                    store(state, at, load(state, at) + weight * values[0])
                    store(state, at + WIDTH, load(state, at + WIDTH) + weight * values[1])
                    store(state, at + 2 * WIDTH, load(state, at + 2 * WIDTH) + weight * values[2])
                    store(state, at + 3 * WIDTH, load(state, at + 3 * WIDTH) + weight * values[3])
                    store(state, at + DEPTH_SUM, load(state, at + DEPTH_SUM) + weight * values[4])
                    reached |= (bits(taken) != 0) << block
                visits[visit] = row << WIDTH | reached
                visit += reached != 0

            lit = 0
            for block in range(WIDTH):
                lit |= (bits(load(state, block * BLOCK_SIZE + LIGHT) >= MIN_TRANSMITTANCE) != 0) << block
        tiles.visit_counts[tile] = visit - tiles.starts[tile]

        for at in range(0, STATE_SIZE, BLOCK_SIZE):
            light = load(state, at + LIGHT)  # zero only outside the image
            store(state, at + ALPHA, where(light > 0.0, 1.0 - light, 0.0))
            for plane in range(FEATURES):
                store(state, at + plane * WIDTH, load(state, at + plane * WIDTH) + light * background[plane])
        copy_tile(state, planes, left, top, np.bool_(True))


@kernel
def _blend_grad(
    queue: Queue,
    geometry: np.ndarray,
    features: np.ndarray,
    tiles: Tiles,
    planes: np.ndarray,
    planes_grad: np.ndarray,
    share_starts: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Walks front to back, like `_blend`.

    A splat's `worth` is the pixel's gradient dotted with its values, and `owed` is the weighted worth of
    all that lies behind it. That shrinks with 1 - alpha, so dL/dalpha = light * worth - owed / (1 - alpha).
    """
    state, drawn = local_floats(STATE_SIZE), local_floats(STATE_SIZE)
    across, zero = planes.shape[2] // TILE, lanes(0.0)
    for tile in claimed(queue):
        left, top = tile % across * TILE, tile // across * TILE
        start_tile(state, left, top, tiles.width, tiles.height)
        copy_tile(state, planes_grad, left, top, np.bool_(False))
        copy_tile(drawn, planes, left, top, np.bool_(False))
        for at in range(0, STATE_SIZE, BLOCK_SIZE):
            owed = zero
            for plane in range(at, at + PLANES * WIDTH, WIDTH):
                owed += load(state, plane) * load(drawn, plane)
            store(state, at + OWED, owed)

        start, count = tiles.starts[tile], tiles.visit_counts[tile]
        for index in range(count):
            coming = tiles.visits[start + min(index + LOOKAHEAD, count - 1)] >> WIDTH
            prefetch(geometry, coming * GEOMETRY_SIZE)
            prefetch(features, coming * FEATURES)
            row, blocks = tiles.visits[start + index] >> WIDTH, tiles.visits[start + index] & ALL_BLOCKS
            splat, values = read_splat(geometry, row), read_values(geometry, features, row)
            # The inverse covariance times the pixel's offset is (slope_x, slope_y) = d log(alpha) / d centre.
            x_per_u, y_per_u, y_per_v = 2 * LN2 * splat[2], 2 * LN2 * splat[3], 2 * LN2 * splat[4]
            x = y = xx = xy = yy = log_opacity = depth = first = second = third = fourth = zero
            absgrad_x = absgrad_y = weights = zero
            while blocks:
                at = lowest_bit(blocks) * BLOCK_SIZE
                blocks &= blocks - 1
                alpha, light, _, u, v = cover(state, at, splat)
                weight = alpha * light
                g0, g1 = load(state, at), load(state, at + WIDTH)
                g2, g3 = load(state, at + 2 * WIDTH), load(state, at + 3 * WIDTH)
                depth_grad = load(state, at + DEPTH_SUM)
                worth = load(state, at + ALPHA) + g0 * values[0] + g1 * values[1] + g2 * values[2]
                worth = worth + g3 * values[3] + depth_grad * values[4]
                owed = load(state, at + OWED) - weight * worth
                store(state, at + OWED, owed)
                by_log_alpha = where(alpha < MAX_ALPHA, weight * worth - owed * (alpha / (1.0 - alpha)), zero)
                slope_x, slope_y = x_per_u * u, y_per_u * u + y_per_v * v
                by_x, by_y = by_log_alpha * slope_x, by_log_alpha * slope_y
                x, y, absgrad_x, absgrad_y = x + by_x, y + by_y, absgrad_x + abs(by_x), absgrad_y + abs(by_y)
                xx, xy, yy = xx + by_x * slope_x, xy + by_x * slope_y, yy + by_y * slope_y
                log_opacity, depth, weights = (
                    log_opacity + by_log_alpha,
                    depth + weight * depth_grad,
                    weights + weight,
                )
                first, second = first + weight * g0, second + weight * g1
                third, fourth = third + weight * g2, fourth + weight * g3
            terms = (
                x,
                y,
                0.5 * xx,
                xy,
                0.5 * yy,
                log_opacity,
                depth,
                zero,
                first,
                second,
                third,
                fourth,
                absgrad_x + absgrad_y,
                weights,
                absgrad_x,
                absgrad_y,
            )
            store(shares, (share_starts[tile] + index) * WIDTH, totals(terms))


@kernel
def _add_shares(
    queue: Queue, tiles: Tiles, share_starts: np.ndarray, shares: np.ndarray, sums: np.ndarray
) -> None:
    """A job owns a run of rows, and picks their shares out of every tile."""
    picked = local_integers(_PICKS)
    for job in claimed(queue):
        first, end = job * len(sums) // queue[1], (job + 1) * len(sums) // queue[1]
        for row in range(first, end):
            store(sums, row * WIDTH, 0.0)
        for tile in range(len(tiles.visit_counts)):
            start, count = tiles.starts[tile], tiles.visit_counts[tile]
            for batch in range(0, count, _PICKS):
                kept = 0
                for index in range(batch, min(batch + _PICKS, count)):
                    row = tiles.visits[start + index] >> WIDTH
                    picked[kept] = row << 32 | index
                    kept += (row >= first) & (row < end)
                for pick in range(kept):
                    at, index = (picked[pick] >> 32) * WIDTH, picked[pick] & (2**32 - 1)
                    store(sums, at, load(sums, at) + load(shares, (share_starts[tile] + index) * WIDTH))
