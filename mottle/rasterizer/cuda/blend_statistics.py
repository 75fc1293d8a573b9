"""Launches blend_statistics.cu."""

from functools import cache

from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher
from mottle.gpu.source import Source
from mottle.rasterizer.cuda.bin import Tiles
from mottle.rasterizer.cuda.blend import blend_kernel


@cache
def statistics_kernel() -> Kernel:
    """It has the settings and the grid of the blend that it retraces: a block for each tile."""
    blend = blend_kernel("blend", 3, False)
    source = Source("rasterizer/cuda/blend_statistics.cu", blend.source.settings)
    return Kernel(source, "blend_statistics", blend.threads)


def blend_statistics(
    launcher: Launcher, geometry: Tensor, colors: Tensor, tiles: Tiles, picture: Tensor
) -> Tensor:
    sums = geometry.new_zeros(len(geometry), 4)
    launcher.launch(
        statistics_kernel(), tiles.extent.tiles, geometry, colors, tiles.lists, tiles.extent, picture, sums
    )
    return sums[:, :3].contiguous()
