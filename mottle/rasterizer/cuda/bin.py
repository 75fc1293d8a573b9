"""Launches bin.cu."""

import math
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer.cuda.extent import TILE, Extent
from mottle.rasterizer.stages import Splats

MAX_PAIRS = 2**30 - 1

_THREADS, _PAIRS_EACH, _PLAN_THREADS, _SORT_THREADS = 256, 4, 1024, 128
RUN_KEYS = 7 * _SORT_THREADS
MOST_FAN_IN = 64  # runs merged at once; fewer would take more launches, even where no tile needs them
_MOST_RUN_BLOCKS = 2048  # about what a large card runs at once
SOURCE = Source.of(
    "rasterizer/cuda/bin.cu",
    kThreads=_THREADS,
    kPairsEach=_PAIRS_EACH,
    kPlanThreads=_PLAN_THREADS,
    kSortThreads=_SORT_THREADS,
    kRunKeys=RUN_KEYS,
    kTile=TILE,
)
_COUNT_TILES = Kernel(SOURCE, "count_tiles", _THREADS)
_LIST_PAIRS = Kernel(SOURCE, "list_pairs", _THREADS)
_PLAN_TILES = Kernel(SOURCE, "plan_tiles", _PLAN_THREADS)
_GROUP_PAIRS = Kernel(SOURCE, "group_pairs", _THREADS)
_SORT_RUNS = Kernel(SOURCE, "sort_runs", _SORT_THREADS)
_MERGE_RUNS = Kernel(SOURCE, "merge_runs", _THREADS)


class TileCounts(NamedTuple):
    """It serves one call of `list_tiles`."""

    pairs: Tensor  # [2] int32 that hold one int64: the tiles in all splats' bounding boxes
    boxes: Tensor
    first_pairs: Tensor
    sizes: Tensor  # of the tiles' lists; still zero


class Tiles(NamedTuple):
    rows: Tensor  # [capacity] int32: the splats of every tile, nearest first, and then unused room
    ranges: Tensor  # [tiles, 2] int32: where each tile's part of `rows` starts and ends
    order: Tensor  # [tiles] int32: roughly from the fullest down
    extent: Extent

    @property
    def lists(self) -> tuple[Tensor, Tensor, Tensor]:
        """As kernels take them."""
        return self.rows, self.ranges, self.order


def count_tiles(launcher: Launcher, splats: Splats, extent: Extent) -> TileCounts:
    """It reads the geometry only of rows whose radius is not zero."""
    # Buffers are allocated together and split, as each allocation costs the host as much as a launch.
    radii, rows = splats.radii, extent.rows
    pairs, _, sizes = radii.new_zeros(4 + extent.tiles).split_with_sizes((2, 2, extent.tiles))
    boxes, first_pairs = radii.new_empty(5 * rows).split_with_sizes((4 * rows, rows))
    counts = TileCounts(pairs, boxes, first_pairs, sizes)
    blocks = blocks_for(rows, _THREADS)
    launcher.launch(_COUNT_TILES, blocks, splats.geometry, radii, extent, counts[:3])
    return counts


def list_tiles(
    launcher: Launcher, geometry: Tensor, extent: Extent, counts: TileCounts, capacity: int
) -> Tiles:
    """The lists, in buffers for `capacity` pairs. If `counts.pairs` is larger, every list is empty."""
    if capacity > MAX_PAIRS:
        raise too_many_pairs(capacity)
    blocks, tiles = blocks_for(capacity, _THREADS * _PAIRS_EACH), extent.tiles
    room, most_runs = blocks * _THREADS * _PAIRS_EACH, 2 * capacity // RUN_KEYS
    kept, scratch = (room, 2 * tiles, tiles), (2 * room, room, room, 2 * most_runs, 1, 1)
    rows, ranges, order = geometry.new_empty(sum(kept), dtype=torch.int32).split_with_sizes(kept)
    keys, pair_tiles, ranks, all_runs, run_count, later_run_count = rows.new_empty(
        sum(scratch)
    ).split_with_sizes(scratch)
    pairs, runs = (pair_tiles, ranks, rows), (run_count, all_runs)  # `rows` first holds the pairs' boxes
    run_blocks = min(most_runs, _MOST_RUN_BLOCKS)
    passes, fan_in = merge_plan(min(capacity, extent.rows))  # a tile lists no splat twice

    launcher.launch(_LIST_PAIRS, blocks, geometry, extent, counts[:3], capacity, counts.sizes, pairs)
    launcher.launch(_PLAN_TILES, 1, counts.sizes, tiles, ranges, order, runs, fan_in, later_run_count)
    launcher.launch(_GROUP_PAIRS, blocks, counts[:3], capacity, pairs, ranges, keys)
    launcher.launch(_SORT_RUNS, run_blocks + tiles, keys, ranges, order, runs, run_blocks, rows)
    merged = pair_tiles  # with `ranks`, which follows it, this is now free room for as many keys
    for length in (RUN_KEYS * fan_in**done for done in range(passes)):
        lengths = length, length * fan_in, 1 << length.bit_length() - 1
        launcher.launch(_MERGE_RUNS, run_blocks, keys, ranges, runs, lengths, merged, rows)
        keys, merged, runs = merged, keys, (later_run_count, all_runs)
    return Tiles(rows, ranges.view(-1, 2), order, extent)


def merge_plan(longest: int) -> tuple[int, int]:
    """The fewest passes that sort a tile of `longest` keys, and the fewest runs that each must merge at once."""
    runs = blocks_for(longest, RUN_KEYS)
    passes = next(passes for passes in count() if MOST_FAN_IN**passes >= runs)
    return passes, math.ceil(runs ** (1 / passes)) if passes else 1


def too_many_pairs(pairs: int) -> InputError:
    return InputError(
        f"This view needs {pairs:,} splat-tile pairs, and the limit is {MAX_PAIRS:,}. "
        "Render a smaller image, or fewer or smaller Gaussians."
    )
