"""Launches project_half.cu and blend_half.cu: the viewing path, which gives up some precision for speed."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer import conventions
from mottle.rasterizer.cuda.bin import TileCounts, Tiles
from mottle.rasterizer.cuda.clusters import CLUSTER_ROWS
from mottle.rasterizer.cuda.extent import TILE, Extent
from mottle.rasterizer.cuda.project import projection_settings
from mottle.rasterizer.stages import Columns, Options

_PLANE = 8  # halves of each row
_ENOUGH_BLOCKS = 8192  # to keep a large card busy to the end
_MOST_CLUSTERS = 32  # of one block
_BLEND_THREADS = 128
BLEND = Kernel(
    Source.of(
        "rasterizer/cuda/blend_half.cu",
        kThreads=_BLEND_THREADS,
        kTile=TILE,
        kMinAlpha=conventions.MIN_ALPHA,
        kLog2MinAlpha=math.log2(conventions.MIN_ALPHA),
        kClosed=1 / 1024,  # a quarter of an 8-bit step
    ),
    "blend_half",
    _BLEND_THREADS,
)


def packed(columns: Columns, order: Tensor) -> Columns:
    """The rows in that `order`, with the harmonics as float16 [planes, N, 8]."""
    most, planes = torch.finfo(torch.float16).max, columns.sh.flatten(1).split(_PLANE, dim=1)
    sh = columns.sh.new_empty(len(planes), len(order), _PLANE, dtype=torch.float16)
    for values, halves in zip((plane[order] for plane in planes), sh, strict=True):
        values = values.where(~values.isfinite(), values.clamp(-most, most))
        halves.copy_(pad(values, (0, _PLANE - values.shape[1])))
    return Columns._make(sh if column is columns.sh else column[order] for column in columns)


@cache
def project_kernel(options: Options) -> Kernel:
    """For a scene that stores harmonics up to the options' degree."""
    coefficients = (options.sh_degree + 1) ** 2
    settings = projection_settings(
        coefficients, options.encoded, options.antialiased, options.basis, options.dilation
    )
    source = Source.of("rasterizer/cuda/project_half.cu", kThreads=CLUSTER_ROWS, kTile=TILE, **settings)
    return Kernel(source, "project_half", CLUSTER_ROWS)


def project_half(
    launcher: Launcher,
    columns: Columns,
    view: Tensor,
    options: Options,
    extent: Extent,
    clusters: Tensor | None,
) -> tuple[Tensor, TileCounts]:
    """Of `packed` columns, the splats [N, 8] as in half_splat.cuh, and their tiles."""
    splats, counts = view.new_empty(extent.rows, 8), TileCounts.empty(view, extent)
    count = blocks_for(extent.rows, CLUSTER_ROWS)
    blocks = max(min(count, _ENOUGH_BLOCKS), blocks_for(count, _MOST_CLUSTERS))
    launcher.launch(project_kernel(options), blocks, columns, extent, view, clusters, splats, counts)
    return splats, counts


def blend_half(launcher: Launcher, splats: Tensor, tiles: Tiles, background: Tensor, image: Tensor) -> None:
    height, width, _ = image.shape
    launcher.launch(BLEND, tiles.extent.tiles, splats, *tiles.lists, width, height, background, image)
