"""Launches blend.cu and blend_grad.cu."""

import math
from functools import cache

from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher
from mottle.gpu.source import Setting, Source
from mottle.rasterizer import conventions
from mottle.rasterizer.cuda.bin import Tiles
from mottle.rasterizer.cuda.extent import TILE

# Colour, alpha and depth sum. Without the depth, the faster variant for training runs.
Images = tuple[Tensor, Tensor | None, Tensor | None]

# Shared memory limits the backward pass.
_THREADS = {"blend": 128, "blend_grad": 64, "blend_tangent": 128, "blend_curvature": 128}
_THREADS_PER_TILE = 128


def patch_source(name: str, threads: int, channels: int, depth: bool, **more: Setting) -> Source:
    """Of a file that includes patch.cuh."""
    return Source.of(
        f"rasterizer/cuda/{name}.cu",
        kThreads=threads,
        kTile=TILE,
        kChannels=channels,
        kDepth=depth,
        **more,
        kMinAlpha=conventions.MIN_ALPHA,
        kLog2MinAlpha=math.log2(conventions.MIN_ALPHA),
        kMaxAlpha=conventions.MAX_ALPHA,
        kMinTransmittance=conventions.MIN_TRANSMITTANCE,
    )


@cache
def blend_kernel(name: str, channels: int, depth: bool, absolute: bool = False) -> Kernel:
    source = patch_source(name, _THREADS[name], channels, depth, kAbsolute=absolute)
    return Kernel(source, name, _THREADS[name])


def blend(
    launcher: Launcher,
    geometry: Tensor,
    features: Tensor,
    tiles: Tiles,
    background: Tensor | None,
    out: Images,
) -> None:
    _launch(launcher, "blend", geometry, features, tiles, out, background, out)


def blend_grad(
    launcher: Launcher,
    geometry: Tensor,
    features: Tensor,
    tiles: Tiles,
    drawn: Images,
    grad: Images,
    geometry_grad: Tensor,
    features_grad: Tensor,
    absolute: Tensor | None = None,
) -> None:
    """Add into `geometry_grad` and `features_grad`, and into `absolute` if it is given."""
    rest = drawn, grad, geometry_grad, features_grad, absolute
    _launch(launcher, "blend_grad", geometry, features, tiles, drawn, *rest, absolute=absolute is not None)


def _launch(
    launcher: Launcher,
    name: str,
    geometry: Tensor,
    features: Tensor,
    tiles: Tiles,
    images: Images,
    *rest: object,
    absolute: bool = False,
) -> None:
    kernel = blend_kernel(name, images[0].shape[-1], images[2] is not None, absolute)
    launch_on_patches(launcher, kernel, geometry, features, tiles, *rest)


def launch_on_patches(
    launcher: Launcher, kernel: Kernel, geometry: Tensor, features: Tensor, tiles: Tiles, *rest: object
) -> None:
    blocks = tiles.extent.tiles * _THREADS_PER_TILE // kernel.threads
    launcher.launch(kernel, blocks, geometry, features, tiles.lists, tiles.extent, *rest)
