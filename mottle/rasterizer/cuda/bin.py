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

_THREADS, _PAIRS_EACH, _PLAN_THREADS, _SORT_THREADS = 256, 2, 1024, 256
_PLAN_BLOCKS = 8  # one alone would wait for its scattered writes
RUN_KEYS = 16 * _SORT_THREADS
MOST_FAN_IN = 64  # runs merged at once; fewer would take more launches, even where no tile needs them
_MOST_BLOCKS = 1024  # about what a large card runs at once
SOURCE = Source.of(
    "rasterizer/cuda/bin.cu",
    kThreads=_THREADS,
    kPairsEach=_PAIRS_EACH,
    kPlanThreads=_PLAN_THREADS,
    kSortThreads=_SORT_THREADS,
    kRunKeys=RUN_KEYS,
    kPlanBlocks=_PLAN_BLOCKS,
    kTile=TILE,
)
_COUNT_TILES = Kernel(SOURCE, "count_tiles", _THREADS)
_LIST_PAIRS = Kernel(SOURCE, "list_pairs", _THREADS)
_PLAN_TILES = Kernel(SOURCE, "plan_tiles", _PLAN_THREADS)
_SORT_RUNS = Kernel(SOURCE, "sort_runs", _SORT_THREADS)
_MERGE_RUNS = Kernel(SOURCE, "merge_runs", _THREADS)


class TileCounts(NamedTuple):
    """As in boxes.cuh."""

    pairs: Tensor  # [2] int32 that hold one int64: the tiles in all splats' bounding boxes
    boxes: Tensor
    first_pairs: Tensor
    changes: Tensor

    @staticmethod
    def empty(like: Tensor, extent: Extent) -> "TileCounts":
        # Buffers are allocated together and split, as each allocation costs the host as much as a launch.
        rows, tiles = extent.rows, extent.tiles
        pairs, _, changes = like.new_zeros(5 + tiles, dtype=torch.int32).split_with_sizes((2, 2, tiles + 1))
        boxes, first_pairs = pairs.new_empty(5 * rows).split_with_sizes((4 * rows, rows))
        return TileCounts(pairs, boxes, first_pairs, changes)


class Tiles(NamedTuple):
    rows: Tensor  # [capacity] int32: the splats of every tile, nearest first, with unused room between tiles
    ranges: Tensor  # [tiles, 2] int32: where each tile's part of `rows` starts and ends
    order: Tensor  # [tiles] int32: roughly from the fullest down
    extent: Extent

    @property
    def lists(self) -> tuple[Tensor, Tensor, Tensor]:
        """As kernels take them."""
        return self.rows, self.ranges, self.order


def count_tiles(launcher: Launcher, splats: Splats, extent: Extent) -> TileCounts:
    """It reads the geometry only of rows whose radius is not zero."""
    counts = TileCounts.empty(splats.radii, extent)
    blocks = blocks_for(extent.rows, _THREADS)
    launcher.launch(_COUNT_TILES, blocks, splats.geometry, splats.radii, extent, counts)
    return counts


def list_tiles(
    launcher: Launcher, geometry: Tensor, extent: Extent, counts: TileCounts, capacity: int
) -> Tiles:
    """The lists, in buffers for `capacity` pairs. If `counts.pairs` is larger, every list is empty."""
    if capacity > MAX_PAIRS:
        raise too_many_pairs(capacity)
    tiles, most_runs = extent.tiles, 2 * capacity // RUN_KEYS
    passes, fan_in = merge_plan(min(capacity, extent.rows))  # a tile lists no splat twice
    kept = 2 * tiles, tiles, capacity
    scratch = 2 * capacity, 2 * capacity * (passes > 1), 2 * most_runs, 1, 5
    ranges, order, rows = counts.pairs.new_empty(sum(kept)).split_with_sizes(kept)
    # `later_runs` is the rest of the SortPlan, from that field on.
    keys, merged, runs, plan, later_runs = rows.new_empty(sum(scratch)).split_with_sizes(scratch)

    launcher.launch(_PLAN_TILES, _PLAN_BLOCKS, counts, capacity, tiles, ranges, order, plan, runs, fan_in)
    blocks = blocks_for(capacity, _THREADS * _PAIRS_EACH)
    launcher.launch(_LIST_PAIRS, blocks, geometry, extent, counts, capacity, ranges, keys)
    launcher.launch(
        _SORT_RUNS, min(tiles + most_runs, 2 * _MOST_BLOCKS), keys, ranges, order, plan, runs, rows
    )
    blocks, run_count = min(most_runs * RUN_KEYS // _THREADS, _MOST_BLOCKS), plan
    for length in (RUN_KEYS * fan_in**done for done in range(passes)):
        lengths = length, min(length * fan_in, MAX_PAIRS), 1 << length.bit_length() - 1
        launcher.launch(_MERGE_RUNS, blocks, keys, ranges, run_count, runs, lengths, merged, rows)
        keys, merged, run_count = merged, keys, later_runs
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
