"""The CUDA stages for `mottle.render`: every buffer is fresh and exactly as large as the view needs."""

import torch
from torch import Tensor

from mottle.gpu.launcher import Launcher, zeros_like_each
from mottle.rasterizer.cuda.bin import Tiles, count_tiles, list_tiles
from mottle.rasterizer.cuda.blend import blend, blend_grad
from mottle.rasterizer.cuda.blend_statistics import blend_statistics
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.cuda.planar import blend_planar, blend_planar_grad, planes_grad, project_planar
from mottle.rasterizer.cuda.project import project, project_grad
from mottle.rasterizer.stages import Columns, Layers, Options, PlanarLayers, PlanarSplats, Splats


class CudaBackend:
    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher

    def project(self, columns: Columns, view: Tensor, options: Options) -> Splats:
        return project(self.launcher, columns, view, options, Extent(None, columns.means.shape[0]))

    def bin(self, splats: Splats, width: int, height: int) -> Tiles:
        extent = Extent(None, splats.geometry.shape[0], width, height)
        counts = count_tiles(self.launcher, splats, extent)
        return list_tiles(self.launcher, splats.geometry, extent, counts, int(counts.pairs.view(torch.int64)))

    def bin_within(self, splats: Splats, width: int, height: int, capacity: int) -> tuple[Tiles, Tensor]:
        extent = Extent(None, splats.geometry.shape[0], width, height)
        counts = count_tiles(self.launcher, splats, extent)
        return list_tiles(self.launcher, splats.geometry, extent, counts, capacity), counts.pairs.view(
            torch.int64
        )[0]

    def blend(self, geometry: Tensor, features: Tensor, channels: int, tiles: Tiles) -> Layers:
        size = tiles.extent.height, tiles.extent.width
        layers = Layers(
            geometry.new_empty(*size, channels), geometry.new_empty(size), geometry.new_empty(size)
        )
        blend(self.launcher, geometry, features, tiles, None, layers)
        return layers

    def blend_grad(
        self,
        geometry: Tensor,
        features: Tensor,
        tiles: Tiles,
        layers: Layers,
        grad: Layers,
        absolute: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        geometry_grad, features_grad = zeros_like_each(geometry, features)
        blend_grad(
            self.launcher, geometry, features, tiles, layers, grad, geometry_grad, features_grad, absolute
        )
        return geometry_grad, features_grad

    def blend_statistics(self, geometry: Tensor, colors: Tensor, tiles: Tiles, picture: Tensor) -> Tensor:
        return blend_statistics(self.launcher, geometry, colors, tiles, picture)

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
        return project_grad(
            self.launcher, columns, view, options, splats, geometry_grad, colors_grad, pose=pose, into=into
        )

    def project_planar(self, columns: Columns, view: Tensor, options: Options) -> tuple[Splats, Tensor]:
        return project_planar(self.launcher, columns, view, options, Extent(None, len(columns.means)))

    def blend_planar(
        self, planar: PlanarSplats, features: Tensor, channels: int, tiles: Tiles
    ) -> PlanarLayers:
        return blend_planar(self.launcher, planar, features, channels, tiles)

    def blend_planar_grad(
        self, planar: PlanarSplats, features: Tensor, tiles: Tiles, layers: PlanarLayers, grad: PlanarLayers
    ) -> tuple[Tensor, Tensor]:
        return blend_planar_grad(self.launcher, planar, features, tiles, layers, grad)

    def planes_grad(
        self,
        columns: Columns,
        view: Tensor,
        options: Options,
        radii: Tensor,
        planar_grad: Tensor,
        into: Columns,
    ) -> Tensor:
        return planes_grad(self.launcher, columns, view, options, radii, planar_grad, into)
