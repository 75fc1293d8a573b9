"""Launches bin.cu and the two sorts between its kernels."""

from typing import NamedTuple

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer.cuda.extent import TILE, Extent
from mottle.rasterizer.cuda.sort import MAX_KEYS, Sorted, sort_pairs

_THREADS = 256
SOURCE = Source.of("rasterizer/cuda/bin.cu", kThreads=_THREADS, kTile=TILE)
_COUNT_TILES = Kernel(SOURCE, "count_tiles", _THREADS)
_LIST_PAIRS = Kernel(SOURCE, "list_pairs", _THREADS)
_FIND_RANGES = Kernel(SOURCE, "find_ranges", _THREADS)


class Census(NamedTuple):
    tile_counts: Tensor  # [N] int32
    depth_keys: Tensor  # [N] int32; -1 where the count is zero
    pairs: Tensor  # [1] int64, the sum of the counts


class Tiles(NamedTuple):
    rows: Tensor  # [capacity] int32: the splats of every tile, nearest first
    ranges: Tensor  # [tiles, 2] int32: where each tile's part of `rows` starts and ends
    extent: Extent


def count_tiles(launcher: Launcher, geometry: Tensor, extent: Extent) -> Census:
    tile_counts = geometry.new_empty(extent.rows, dtype=torch.int32)
    census = Census(tile_counts, torch.empty_like(tile_counts), geometry.new_zeros(1, dtype=torch.int64))
    launcher.launch(_COUNT_TILES, blocks_for(extent.rows, _THREADS), geometry, extent, *census)
    return census


def sort_by_depth(launcher: Launcher, census: Census, extent: Extent) -> Sorted:
    return sort_pairs(launcher, census.depth_keys, None, bits=32, live_count=extent.live)


def list_tiles(
    launcher: Launcher, geometry: Tensor, extent: Extent, census: Census, by_depth: Sorted, capacity: int
) -> Tiles:
    """The lists, in buffers for `capacity` pairs. If `census.pairs` is larger, every list is empty."""
    if capacity > MAX_KEYS:
        raise InputError(
            f"This view needs {capacity:,} splat-tile pairs, and the limit is {MAX_KEYS:,}. "
            "Render a smaller image, or fewer or smaller Gaussians."
        )
    blocks = blocks_for(extent.rows, _THREADS)
    scratch = census.tile_counts.new_zeros(2 + blocks)  # begins with the number of pairs listed
    pair_tiles, pair_rows = scratch.new_empty(capacity), scratch.new_empty(capacity)
    launcher.launch(
        _LIST_PAIRS,
        blocks,
        geometry,
        extent,
        by_depth.values,
        by_depth.count,
        census.tile_counts,
        census.pairs,
        capacity,
        scratch,
        pair_tiles,
        pair_rows,
    )
    by_tile = sort_pairs(
        launcher, pair_tiles, pair_rows, bits=(extent.tiles - 1).bit_length(), live_count=scratch
    )
    ranges = scratch.new_zeros(extent.tiles, 2)
    launcher.launch(_FIND_RANGES, blocks_for(capacity, 4 * _THREADS), by_tile.keys, scratch, ranges)
    return Tiles(by_tile.values, ranges, extent)
