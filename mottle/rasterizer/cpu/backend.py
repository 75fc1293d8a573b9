"""The `Backend` protocol on a CPU: tensors in, kernels on their memory, tensors out."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.cpu.binning import Tiles, bin_splats
from mottle.rasterizer.cpu.blend import FEATURES_GRAD, PULL_XY, blend, blend_grad
from mottle.rasterizer.cpu.blend_planar import blend_planar, blend_planar_grad
from mottle.rasterizer.cpu.blend_statistics import blend_statistics
from mottle.rasterizer.cpu.project import SplatArrays, project, project_grad
from mottle.rasterizer.cpu.project_planar import planes_grad, project_planar
from mottle.rasterizer.cpu.projection import Table
from mottle.rasterizer.cpu.tile import ALPHA_PLANE, DEPTH_PLANE, FEATURES, planes_shape
from mottle.rasterizer.cpu.workspace import Workspace
from mottle.rasterizer.stages import (
    BLEND_STATISTICS,
    Columns,
    Layers,
    Options,
    PlanarLayers,
    PlanarSplats,
    Splats,
)


def array_of(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory, if it is contiguous."""
    return np.ascontiguousarray(tensor.detach().numpy())


def table_of(columns: Iterable[Tensor]) -> Table:
    return Table(*map(array_of, columns))


class CpuBackend:
    """Holds no state, so any number of threads may call it. Features are blended four at a time."""

    def project(self, columns: Columns, view: Tensor, options: Options) -> Splats:
        splats = project(table_of(columns), array_of(view), options, Workspace())
        return Splats(*map(torch.from_numpy, splats))

    def bin(self, splats: Splats, width: int, height: int) -> Tiles:
        return bin_splats(array_of(splats.geometry), array_of(splats.radii), width, height, Workspace())

    def bin_within(self, splats: Splats, width: int, height: int, capacity: int) -> tuple[Tiles, Tensor]:
        tiles = self.bin(splats, width, height)
        return tiles, torch.tensor(int(tiles.starts[-1]))

    def blend(self, geometry: Tensor, features: Tensor, channels: int, tiles: Tiles) -> Layers:
        space, black = Workspace(), np.zeros(FEATURES, np.float32)
        color = np.empty((tiles.height, tiles.width, channels), np.float32)
        for first in range(0, channels, FEATURES):
            part = array_of(features[:, first : first + FEATURES])
            planes = blend(array_of(geometry), part, tiles, black, space)[:, : tiles.height, : tiles.width]
            for channel in range(first, min(first + FEATURES, channels)):
                color[..., channel] = planes[channel - first]
        return Layers(*map(torch.from_numpy, (color, planes[ALPHA_PLANE].copy(), planes[DEPTH_PLANE].copy())))

    def blend_grad(
        self,
        geometry: Tensor,
        features: Tensor,
        tiles: Tiles,
        layers: Layers,
        grad: Layers,
        absolute: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        space, channels = Workspace(), layers.color.shape[-1]
        geometry_grad, features_grad = (
            np.zeros(geometry.shape, np.float32),
            np.zeros(features.shape, np.float32),
        )
        for first in range(0, channels, FEATURES):
            used = min(FEATURES, channels - first)
            part = np.zeros((len(features), FEATURES), np.float32)
            part[:, :used] = array_of(features)[:, first : first + used]
            sums = blend_grad(
                array_of(geometry), part, tiles, _planes(layers, first), _planes(grad, first), space
            )
            geometry_grad += sums[:, :FEATURES_GRAD]
            features_grad[:, first : first + used] = sums[:, FEATURES_GRAD : FEATURES_GRAD + used]
            if absolute is not None:
                absolute += torch.from_numpy(sums[:, PULL_XY : PULL_XY + 2])
        return torch.from_numpy(geometry_grad), torch.from_numpy(features_grad)

    def blend_statistics(self, geometry: Tensor, colors: Tensor, tiles: Tiles, picture: Tensor) -> Tensor:
        planes = np.zeros(planes_shape(tiles.width, tiles.height), np.float32)
        planes[:3, : tiles.height, : tiles.width] = array_of(picture).transpose(2, 0, 1)
        sums = blend_statistics(array_of(geometry), array_of(colors), tiles, planes, Workspace())
        return torch.from_numpy(sums[:, : len(BLEND_STATISTICS)].copy())

    def project_grad(
        self,
        columns: Columns,
        view: Tensor,
        options: Options,
        splats: Splats,
        geometry_grad: Tensor,
        colors_grad: Tensor,
        *,
        pose: bool,
        into: Columns | None = None,
    ) -> tuple[Columns, Tensor | None]:
        table_grad, view_grad = project_grad(
            table_of(columns),
            array_of(view),
            options,
            SplatArrays(*map(array_of, splats)),
            (array_of(geometry_grad), array_of(colors_grad)),
            into and table_of(into),
        )
        return Columns(*map(torch.from_numpy, table_grad)), torch.from_numpy(view_grad) if pose else None

    def project_planar(self, columns: Columns, view: Tensor, options: Options) -> tuple[Splats, Tensor]:
        splats, planar = project_planar(table_of(columns), array_of(view), options, Workspace())
        return Splats(*map(torch.from_numpy, splats)), torch.from_numpy(planar)

    def blend_planar(
        self, planar: PlanarSplats, features: Tensor, channels: int, tiles: Tiles
    ) -> PlanarLayers:
        arrays = array_of(planar.bounds), array_of(planar.table), array_of(features)
        layers = blend_planar(*arrays, channels, tiles, planar.surfels, planar.orthographic)
        return PlanarLayers(*map(torch.from_numpy, layers))

    def blend_planar_grad(
        self, planar: PlanarSplats, features: Tensor, tiles: Tiles, layers: PlanarLayers, grad: PlanarLayers
    ) -> tuple[Tensor, Tensor]:
        images = tuple(map(array_of, (*layers, *grad)))
        kind = planar.surfels, planar.orthographic
        sums = blend_planar_grad(array_of(planar.table), array_of(features), tiles, *kind, images)
        return torch.from_numpy(sums[0]), torch.from_numpy(sums[1, :, : features.shape[1]].copy())

    def planes_grad(
        self,
        columns: Columns,
        view: Tensor,
        options: Options,
        radii: Tensor,
        planar_grad: Tensor,
        into: Columns,
    ) -> Tensor:
        given = array_of(view), options, array_of(radii), array_of(planar_grad)
        return torch.from_numpy(planes_grad(table_of(columns), *given, table_of(into)))


def _planes(layers: Layers, first: int) -> np.ndarray:
    """Four channels from `first`. Alpha and depth go with the first four, so that they count once."""
    height, width = layers.alpha.shape
    planes = np.zeros(planes_shape(width, height), np.float32)
    color = array_of(layers.color)[..., first : first + FEATURES]
    planes[: color.shape[-1], :height, :width] = color.transpose(2, 0, 1)
    if first == 0:
        planes[ALPHA_PLANE, :height, :width] = array_of(layers.alpha)
        planes[DEPTH_PLANE, :height, :width] = array_of(layers.depth_sum)
    return planes
