"""The `blend_statistics` stage. It retraces the visits that `blend` has recorded, as `blend_grad` does."""

import numpy as np

from mottle.jit import kernel
from mottle.rasterizer.cpu.binning import TILE, Tiles
from mottle.rasterizer.cpu.blend import sum_visits
from mottle.rasterizer.cpu.lanes import WIDTH, lanes, lowest_bit
from mottle.rasterizer.cpu.memory import load, local_floats, store
from mottle.rasterizer.cpu.shuffles import totals
from mottle.rasterizer.cpu.threads import Queue, claimed
from mottle.rasterizer.cpu.tile import (
    ALL_BLOCKS,
    BLOCK_SIZE,
    STATE_SIZE,
    copy_tile,
    cover,
    read_splat,
    read_values,
    start_tile,
)
from mottle.rasterizer.cpu.workspace import Workspace


def blend_statistics(
    geometry: np.ndarray, colors: np.ndarray, tiles: Tiles, planes: np.ndarray, space: Workspace
) -> np.ndarray:
    """[N, 16], of which the first columns are BLEND_STATISTICS, for `tiles` that `blend` has drawn."""
    return sum_visits(_measure, geometry, colors, tiles, (planes,), space)


@kernel
def _measure(
    queue: Queue,
    geometry: np.ndarray,
    colors: np.ndarray,
    tiles: Tiles,
    planes: np.ndarray,
    share_starts: np.ndarray,
    shares: np.ndarray,
) -> None:
    """The state's colour planes hold what lies behind the current splat, background included."""
    state, across = local_floats(STATE_SIZE), planes.shape[2] // TILE
    for tile in claimed(queue):
        left, top = tile % across * TILE, tile // across * TILE
        start_tile(state, left, top, tiles.width, tiles.height)
        copy_tile(state, planes, left, top, np.bool_(False))
        for index in range(tiles.visit_counts[tile]):
            visit = tiles.visits[tiles.starts[tile] + index]
            row, blocks = visit >> WIDTH, visit & ALL_BLOCKS
            splat, color = read_splat(geometry, row), read_values(geometry, colors, row)
            errors = squares = weights = lanes(0.0)
            while blocks:
                at = lowest_bit(blocks) * BLOCK_SIZE
                blocks &= blocks - 1
                alpha, light, _, _, _ = cover(state, at, splat)
                weight, uncovered = alpha * light, alpha / (1.0 - alpha)
                for channel in range(3):
                    own = weight * color[channel]
                    behind = load(state, at + channel * WIDTH) - own
                    store(state, at + channel * WIDTH, behind)
                    change = uncovered * behind - own
                    errors += change * change
                squares, weights = squares + weight * weight, weights + weight
            store(shares, (share_starts[tile] + index) * WIDTH, totals((errors, squares, weights)))
