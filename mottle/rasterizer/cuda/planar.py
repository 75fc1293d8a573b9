"""Launches project_planar.cu and blend_planar.cu."""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer import conventions
from mottle.rasterizer.cuda.bin import Tiles
from mottle.rasterizer.cuda.blend import blend_kernel
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.cuda.project import project, projection_settings
from mottle.rasterizer.stages import (
    PLANAR,
    SHAPE,
    VIEW_SIZE,
    Columns,
    Options,
    PlanarLayers,
    PlanarSplats,
    Splats,
)
from mottle.scene.motion import Basis

_THREADS = 128  # a tile's, in the blends
_POSE_SUMS = 12  # rotation and translation


@cache
def projection_source(
    coefficients: int, encoded: bool, surfels: bool, basis: Basis | None = None, orthographic: bool = False
) -> Source:
    return Source.of(
        "rasterizer/cuda/project_planar.cu",
        kThreads=_THREADS,
        kSurfels=surfels,
        kSurfelFloor=conventions.SURFEL_FLOOR,
        **projection_settings(
            coefficients if surfels else 0, encoded, False, basis, orthographic=orthographic
        ),
    )


@cache
def blend_source(channels: int, surfels: bool, orthographic: bool = False) -> Source:
    settings = dict(blend_kernel("blend", channels, False).source.settings) | {"kThreads": _THREADS}
    return Source.of(
        "rasterizer/cuda/blend_planar.cu",
        kSurfels=surfels,
        kSurfelFloor=conventions.SURFEL_FLOOR,
        kOrthographic=orthographic,
        kMinInverseDepth=conventions.MIN_INVERSE_DEPTH,
        kMedianTransmittance=conventions.MEDIAN_TRANSMITTANCE,
        **settings,
    )


def project_planar(
    launcher: Launcher,
    columns: Columns,
    view: Tensor,
    options: Options,
    extent: Extent,
    live_sh_degree: Tensor | None = None,
) -> tuple[Splats, Tensor]:
    rows = extent.rows
    if options.surfels:
        splats = Splats(
            view.new_empty(rows, 8), view.new_empty(rows, 4), view.new_empty(rows, dtype=torch.int32)
        )
    else:
        splats = project(launcher, columns, view, options, extent, live_sh_degree)
    planar, kernel = view.new_empty(rows, len(PLANAR)), _projection_kernel("project_planar", columns, options)
    launcher.launch(
        kernel,
        blocks_for(rows, _THREADS),
        columns,
        extent,
        view,
        live_sh_degree,
        options.sh_degree,
        *splats,
        planar,
    )
    return splats, planar


def planes_grad(
    launcher: Launcher,
    columns: Columns,
    view: Tensor,
    options: Options,
    radii: Tensor,
    planar_grad: Tensor,
    into: Columns,
) -> Tensor:
    blocks, kernel = blocks_for(len(radii), _THREADS), _projection_kernel("planes_grad", columns, options)
    pose_grads = view.new_empty(blocks, _POSE_SUMS)
    launcher.launch(kernel, blocks, columns, len(radii), view, radii, planar_grad, into, pose_grads)
    return pad(pose_grads.sum(dim=0), (0, VIEW_SIZE - _POSE_SUMS))


def blend_planar(
    launcher: Launcher, planar: PlanarSplats, features: Tensor, channels: int, tiles: Tiles
) -> PlanarLayers:
    size = tiles.extent.height, tiles.extent.width
    layers = PlanarLayers(features.new_empty(*size, channels), features.new_empty(len(SHAPE), *size))
    _blend(launcher, "blend_planar", planar, features, tiles, layers)
    return layers


def blend_planar_grad(
    launcher: Launcher,
    planar: PlanarSplats,
    features: Tensor,
    tiles: Tiles,
    layers: PlanarLayers,
    grad: PlanarLayers,
) -> tuple[Tensor, Tensor]:
    sums = torch.zeros_like(planar.table), torch.zeros_like(features)
    _blend(launcher, "blend_planar_grad", planar, features, tiles, layers, grad, *sums)
    return sums


def _projection_kernel(name: str, columns: Columns, options: Options) -> Kernel:
    source = projection_source(
        columns.sh.shape[1], options.encoded, options.surfels, options.basis, options.orthographic
    )
    return Kernel(source, name, _THREADS)


def _blend(
    launcher: Launcher,
    name: str,
    planar: PlanarSplats,
    features: Tensor,
    tiles: Tiles,
    layers: PlanarLayers,
    *rest: object,
) -> None:
    kernel = Kernel(blend_source(layers.color.shape[-1], planar.surfels, planar.orthographic), name, _THREADS)
    given = planar.bounds, planar.table, features, tiles.lists, tiles.extent
    launcher.launch(kernel, tiles.extent.tiles, *given, layers, *rest)
