"""Launches shadow.cu."""

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer import conventions
from mottle.rasterizer.cuda.bin import Tiles
from mottle.rasterizer.cuda.extent import TILE
from mottle.rasterizer.shadows.reference import SOLID_ALPHA, Shadow

_THREADS = 128
SOURCE = Source.of(
    "rasterizer/shadows/shadow.cu",
    kThreads=_THREADS,
    kTile=TILE,
    kSolidAlpha=SOLID_ALPHA,
    kMinAlpha=conventions.MIN_ALPHA,
    kMaxAlpha=conventions.MAX_ALPHA,
    kMinInverseDepth=conventions.MIN_INVERSE_DEPTH,
)
_SHADOW = Kernel(SOURCE, "shadow", _THREADS)


def shadow(launcher: Launcher, table: Tensor, tiles: Tiles, view: Tensor, points: Tensor) -> Shadow:
    count = len(points)
    result = Shadow(view.new_empty(count), view.new_empty(count, dtype=torch.int32))
    launcher.launch(
        _SHADOW, blocks_for(count, _THREADS), table, tiles.rows, tiles.ranges, view, points, count, *result
    )
    return result
