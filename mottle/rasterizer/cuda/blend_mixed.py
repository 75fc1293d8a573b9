"""Launches blend_mixed.cu and blend_mixed_grad.cu."""

from functools import cache
from typing import NamedTuple

from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher
from mottle.rasterizer.cuda.bin import Tiles
from mottle.rasterizer.cuda.blend import Images, launch_on_patches, patch_source

_THREADS, _GRAD_THREADS = 128, 64
_END_WORDS = 512  # of a tile: a transmittance and a count for each pixel


class Trace(NamedTuple):
    """What `blend_mixed` leaves for its derivative; see mixed_patch.cuh."""

    rows: Tensor
    ends: Tensor

    @staticmethod
    def room_for(tiles: Tiles) -> "Trace":
        return Trace(
            tiles.rows.new_empty(4 * len(tiles.rows)), tiles.rows.new_empty(tiles.extent.tiles, _END_WORDS)
        )


@cache
def mixed_kernel() -> Kernel:
    source = patch_source("blend_mixed", _THREADS, 3, False)
    return Kernel(source, "blend_mixed", _THREADS)


@cache
def mixed_grad_kernel() -> Kernel:
    source = patch_source("blend_mixed_grad", _GRAD_THREADS, 3, False, kBlocks=8)
    return Kernel(source, "blend_mixed_grad", _GRAD_THREADS)


def blend_mixed(
    launcher: Launcher,
    geometry: Tensor,
    colors: Tensor,
    tiles: Tiles,
    background: Tensor | None,
    out: Images,
    trace: Trace,
) -> None:
    launch_on_patches(launcher, mixed_kernel(), geometry, colors, tiles, background, out, trace)


def blend_mixed_grad(
    launcher: Launcher,
    geometry: Tensor,
    colors: Tensor,
    tiles: Tiles,
    background: Tensor | None,
    drawn: Images,
    trace: Trace,
    grad: Images,
    geometry_grad: Tensor,
    colors_grad: Tensor,
) -> None:
    """Add into `geometry_grad` and `colors_grad`. The arguments up to `trace` are those of `blend_mixed`."""
    rest = background, drawn, trace, grad, geometry_grad, colors_grad
    launch_on_patches(launcher, mixed_grad_kernel(), geometry, colors, tiles, *rest)
