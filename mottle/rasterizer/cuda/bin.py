"""Launches bin.cu and the two sorts between its kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer.cuda.extent import TILE, Extent
from mottle.rasterizer.cuda.sort import MAX_KEYS, Sorted, scratch_size, sort_pairs

_THREADS = 256
SOURCE = Source.of("rasterizer/cuda/bin.cu", kThreads=_THREADS, kTile=TILE)
_COUNT_TILES = Kernel(SOURCE, "count_tiles", _THREADS)
_LIST_PAIRS = Kernel(SOURCE, "list_pairs", _THREADS)
_FIND_RANGES = Kernel(SOURCE, "find_ranges", _THREADS)


class Census(NamedTuple):
    tile_counts: Tensor  # [N] int32
    pairs: Tensor  # [2] int32 that hold one int64, the sum of the counts
    by_depth: Sequence[Tensor]  # for the sort; the keys are depths, or -1 where the count is zero
    scratch: Tensor


class Tiles(NamedTuple):
    rows: Tensor  # [capacity] int32: the splats of every tile, nearest first
    ranges: Tensor  # [tiles, 2] int32: where each tile's part of `rows` starts and ends
    extent: Extent


def count_tiles(launcher: Launcher, geometry: Tensor, extent: Extent) -> Census:
    # Buffers are allocated together and split, as each allocation costs the host as much as a launch.
    tile_counts, *by_depth = geometry.new_empty(5, extent.rows, dtype=torch.int32).unbind()
    sizes = 2, scratch_size(extent.rows, 32)
    pairs, scratch = tile_counts.new_zeros(sum(sizes)).split_with_sizes(sizes)
    launcher.launch(
        _COUNT_TILES, blocks_for(extent.rows, _THREADS), geometry, extent, tile_counts, by_depth[0], pairs
    )
    return Census(tile_counts, pairs, by_depth, scratch)


def sort_by_depth(launcher: Launcher, census: Census, extent: Extent) -> Sorted:
    return sort_pairs(
        launcher, census.by_depth, census.scratch, bits=32, numbered=True, live_count=extent.live
    )


def list_tiles(
    launcher: Launcher, geometry: Tensor, extent: Extent, census: Census, by_depth: Sorted, capacity: int
) -> Tiles:
    """The lists, in buffers for `capacity` pairs. If `census.pairs` is larger, every list is empty."""
    if capacity > MAX_KEYS:
        raise too_many_pairs(capacity)
    blocks, bits = blocks_for(extent.rows, _THREADS), (extent.tiles - 1).bit_length()
    sizes = 2 * extent.tiles, 2 + blocks, scratch_size(capacity, bits)
    ranges, listed, scratch = census.pairs.new_zeros(sum(sizes)).split_with_sizes(sizes)
    pairs = census.pairs.new_empty(4, capacity).unbind()  # tiles, rows and the sort's spares
    launcher.launch(
        _LIST_PAIRS,
        blocks,
        geometry,
        extent,
        by_depth.values,
        by_depth.kept,
        census.tile_counts,
        census.pairs,
        capacity,
        listed,
        *pairs[:2],
    )
    by_tile = sort_pairs(launcher, pairs, scratch, bits=bits, live_count=listed)
    launcher.launch(_FIND_RANGES, blocks_for(capacity, 4 * _THREADS), by_tile.keys, listed, ranges)
    return Tiles(by_tile.values, ranges.view(-1, 2), extent)


def too_many_pairs(pairs: int) -> InputError:
    return InputError(
        f"This view needs {pairs:,} splat-tile pairs, and the limit is {MAX_KEYS:,}. "
        "Render a smaller image, or fewer or smaller Gaussians."
    )
