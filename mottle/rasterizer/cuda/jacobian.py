"""The `Jacobian` protocol in CUDA. Images are [H, W, 3]."""

from functools import cache

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.rasterizer.cuda.blend import blend, blend_grad, blend_kernel
from mottle.rasterizer.cuda.project import project_grad, projection_settings
from mottle.rasterizer.jacobian import Sight, options_of
from mottle.rasterizer.stages import GEOMETRY_GRAD, Columns, Splats

_THREADS = 128
_CURVATURE_SUMS = 36
_DEPTH_GRAD = GEOMETRY_GRAD.index("depth")


@cache
def projection_source(coefficients: int, shapes: bool) -> Source:
    settings = projection_settings(coefficients, encoded=True, antialiased=False)
    return Source.of("rasterizer/cuda/project_jacobian.cu", kThreads=_THREADS, kShapes=shapes, **settings)


class CudaJacobian:
    def __init__(self, launcher: Launcher) -> None:
        self.launcher, self._stages = launcher, CudaBackend(launcher)

    def project(self, columns: Columns, view: Tensor) -> Splats:
        return self._stages.project(columns, view, options_of(columns))

    def draw(self, columns: Columns, view: Tensor, background: Tensor, width: int, height: int) -> Sight:
        splats = self.project(columns, view)
        tiles = self._stages.bin(splats, width, height)
        picture = view.new_empty(height, width, 3)
        blend(self.launcher, splats.geometry, splats.colors, tiles, background, (picture, None, None))
        return Sight(view, background, width, height, splats, tiles, picture)

    def blank(self, sight: Sight) -> Tensor:
        return torch.zeros_like(sight.picture)

    def pixels(self, sight: Sight, image: Tensor) -> Tensor:
        return image

    def only_tiles(self, sight: Sight, kept: Tensor) -> Sight:
        ranges = sight.tiles.ranges * kept.to(sight.view.device).view(-1, 1)
        return sight._replace(tiles=sight.tiles._replace(ranges=ranges))

    def push(
        self, columns: Columns, sight: Sight, direction: Columns, weights: Tensor, shapes: bool
    ) -> Tensor:
        tangents = weights.new_empty(len(columns.means), 12 if shapes else 4)
        self._for_rows("project_tangent", columns, sight, shapes, direction, tangents)
        image, kernel = torch.empty_like(weights), blend_kernel("blend_tangent", 12 if shapes else 3, False)
        self._for_tiles(kernel, sight, tangents, sight.background, weights, image)
        return image

    def pull(self, columns: Columns, sight: Sight, image: Tensor, sums: Columns, shapes: bool) -> None:
        geometry, colors, _ = sight.splats
        grads = torch.zeros_like(geometry), torch.zeros_like(colors)
        drawn = sight.picture, None, None
        blend_grad(self.launcher, geometry, colors, sight.tiles, drawn, (image, None, None), *grads)
        if shapes:
            grads[0][:, _DEPTH_GRAD] = 0  # a blend without depth leaves a statistic there
            options = options_of(columns)
            project_grad(
                self.launcher, columns, sight.view, options, sight.splats, *grads, pose=False, into=sums
            )
        else:
            self._for_rows("harmonics_grad", columns, sight, shapes, grads[1], sums)

    def add_diagonal(
        self, columns: Columns, sight: Sight, weights: Tensor, sums: Columns, shapes: bool
    ) -> Tensor:
        curvatures = weights.new_zeros(len(columns.means), _CURVATURE_SUMS)
        kernel = blend_kernel("blend_curvature", 3, False)
        self._for_tiles(kernel, sight, sight.splats.colors, sight.picture, weights, curvatures)
        shown = torch.empty_like(sight.splats.radii, dtype=torch.bool)
        self._for_rows("project_diagonal", columns, sight, shapes, curvatures, sums, shown)
        return shown

    def _for_rows(self, name: str, columns: Columns, sight: Sight, shapes: bool, *rest: object) -> None:
        kernel = Kernel(projection_source(columns.sh.shape[1], shapes), name, _THREADS)
        rows = len(columns.means)
        self.launcher.launch(
            kernel, blocks_for(rows, _THREADS), columns, rows, sight.view, *sight.splats, *rest
        )

    def _for_tiles(self, kernel: Kernel, sight: Sight, features: Tensor, *rest: object) -> None:
        tiles = sight.tiles
        self.launcher.launch(
            kernel, tiles.extent.tiles, sight.splats.geometry, features, tiles.lists, tiles.extent, *rest
        )
