"""Launches project_facets.cu and blend_facets.cu."""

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
from mottle.rasterizer.stages import FACET, SHAPE, VIEW_SIZE, Columns, FacetLayers, Facets, Options, Splats
from mottle.scene.motion import Basis

_THREADS = 128  # a tile's, in the blends
_POSE_SUMS = 12  # rotation and translation


@cache
def projection_source(coefficients: int, encoded: bool, surfels: bool, basis: Basis | None = None) -> Source:
    return Source.of(
        "rasterizer/cuda/project_facets.cu",
        kThreads=_THREADS,
        kSurfels=surfels,
        kSurfelFloor=conventions.SURFEL_FLOOR,
        **projection_settings(coefficients if surfels else 0, encoded, False, basis),
    )


@cache
def blend_source(channels: int, surfels: bool) -> Source:
    settings = dict(blend_kernel("blend", channels, False).source.settings) | {"kThreads": _THREADS}
    return Source.of(
        "rasterizer/cuda/blend_facets.cu",
        kSurfels=surfels,
        kSurfelFloor=conventions.SURFEL_FLOOR,
        kMinNearness=conventions.MIN_NEARNESS,
        kMedianTransmittance=conventions.MEDIAN_TRANSMITTANCE,
        **settings,
    )


def project_facets(
    launcher: Launcher, columns: Columns, view: Tensor, options: Options
) -> tuple[Splats, Tensor]:
    rows = len(columns.means)
    if options.surfels:
        splats = Splats(
            view.new_empty(rows, 8), view.new_empty(rows, 4), view.new_empty(rows, dtype=torch.int32)
        )
    else:
        splats = project(launcher, columns, view, options, Extent(None, rows))
    facets, kernel = view.new_empty(rows, len(FACET)), _projection_kernel("project_facets", columns, options)
    launcher.launch(
        kernel, blocks_for(rows, _THREADS), columns, rows, view, options.sh_degree, *splats, facets
    )
    return splats, facets


def planes_grad(
    launcher: Launcher,
    columns: Columns,
    view: Tensor,
    options: Options,
    radii: Tensor,
    facets_grad: Tensor,
    into: Columns,
) -> Tensor:
    blocks, kernel = blocks_for(len(radii), _THREADS), _projection_kernel("planes_grad", columns, options)
    pose_grads = view.new_empty(blocks, _POSE_SUMS)
    launcher.launch(kernel, blocks, columns, len(radii), view, radii, facets_grad, into, pose_grads)
    return pad(pose_grads.sum(dim=0), (0, VIEW_SIZE - _POSE_SUMS))


def blend_facets(
    launcher: Launcher, facets: Facets, features: Tensor, channels: int, tiles: Tiles
) -> FacetLayers:
    size = tiles.extent.height, tiles.extent.width
    layers = FacetLayers(features.new_empty(*size, channels), features.new_empty(len(SHAPE), *size))
    _blend(launcher, "blend_facets", facets, features, tiles, layers)
    return layers


def blend_facets_grad(
    launcher: Launcher, facets: Facets, features: Tensor, tiles: Tiles, layers: FacetLayers, grad: FacetLayers
) -> tuple[Tensor, Tensor]:
    sums = torch.zeros_like(facets.table), torch.zeros_like(features)
    _blend(launcher, "blend_facets_grad", facets, features, tiles, layers, grad, *sums)
    return sums


def _projection_kernel(name: str, columns: Columns, options: Options) -> Kernel:
    source = projection_source(columns.sh.shape[1], options.encoded, options.surfels, options.basis)
    return Kernel(source, name, _THREADS)


def _blend(
    launcher: Launcher,
    name: str,
    facets: Facets,
    features: Tensor,
    tiles: Tiles,
    layers: FacetLayers,
    *rest: object,
) -> None:
    kernel = Kernel(blend_source(layers.color.shape[-1], facets.surfels), name, _THREADS)
    given = facets.bounds, facets.table, features, tiles.lists, tiles.extent
    launcher.launch(kernel, tiles.extent.tiles, *given, layers, *rest)
