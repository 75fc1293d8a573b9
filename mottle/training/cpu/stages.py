"""The stages of a training step on a CPU.

Without hooks they call no torch kernel, whose threads would spin on our cores.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mottle.gpu.launcher import Launcher
from mottle.rasterizer.cpu.backend import CpuBackend, array_of
from mottle.rasterizer.cpu.binning import bin_splats
from mottle.rasterizer.cpu.blend import ABSGRAD, FEATURES_GRAD, WEIGHT
from mottle.rasterizer.cpu.blend_colors import ALPHA_PLANE, blend_colors, blend_colors_grad, planes_shape
from mottle.rasterizer.cpu.lanes import WIDTH
from mottle.rasterizer.cpu.motion import moving_at
from mottle.rasterizer.cpu.project import SplatArrays, project
from mottle.rasterizer.cpu.projection import Table
from mottle.rasterizer.cpu.workspace import Workspace
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.stages import (
    VIEW_SIZE,
    Columns,
    Options,
    PlanarLayers,
    PlanarSplats,
    Splats,
    pack_view,
    project_planar_grad,
)
from mottle.training.cpu.accumulation import apply_sums, torque_and_force
from mottle.training.cpu.loss import loss_and_grad
from mottle.training.cpu.split_sums import add_split_sums
from mottle.training.cpu.update import update
from mottle.training.optim.camera_optimization import VALUES, corrected_view, learn, rows_of
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.stages import (
    Blended,
    Outcome,
    Outputs,
    Projected,
    Sink,
    SplatGradients,
    as_columns,
    image_plane_gradient,
)
from mottle.training.problem import DivergedError, Pixels, Problem

_COLORS = slice(FEATURES_GRAD, FEATURES_GRAD + 4)  # of the plain blend's sums


class CpuStages:
    most_steps, pair_capacity = 256, 0  # its buffers grow as they are filled
    launcher: Launcher | None = None

    def __init__(self, state: TrainingState, problem: Problem, outputs: Outputs) -> None:
        self._state, self._problem, self._outputs = state, problem, outputs
        self._planar = outputs.depth or outputs.channels  # the plain blend has no room for further channels
        self._views = [array_of(pack_view(camera)) for camera in problem.cameras]
        self._plain_background = np.array(problem.background, np.float32)
        self._space, self._backend = Workspace(), CpuBackend()
        self.view, self.view_gradient, self.background, self.loss = map(
            torch.zeros, (VIEW_SIZE, VALUES, 3, 1)
        )
        self.view_index, self.step_index, self.fault = torch.zeros(3, dtype=torch.int32).split(1)
        self.pairs = torch.zeros(1, dtype=torch.int64)

    def start(self, schedule: np.ndarray, photos: Sequence[Pixels]) -> None:
        self._schedule, self._photos = schedule, photos
        self._first_step, self._taken, self._loss_sum = self._state.step, 0, 0.0

    def begin(self, size: tuple[int, int] | None) -> None:
        self._scheduled, self._photo = scheduled, photo = (
            self._schedule[self._taken],
            self._photos[self._taken],
        )
        self._camera_row = rows_of(self._state.camera_parameters)[scheduled["view"] + scheduled["to_leader"]]
        self.view.numpy()[:] = corrected_view(self._views[scheduled["view"]], self._camera_row)
        self.background.numpy()[:] = self._plain_background if photo.alpha is None else scheduled["backdrop"]
        self.view_index.numpy()[0], self.step_index.numpy()[0] = (
            scheduled["view"],
            self._first_step + self._taken,
        )
        self.loss.numpy()[0] = 0

    def project(self, columns: Columns, surfels: bool) -> Projected:
        count, camera = self._state.count, self._problem.cameras[self._scheduled["view"]]
        options = Options.of(self._state.parameters, int(self._scheduled["sh_degree"]))._replace(
            surfels=surfels
        )
        extent = Extent(None, count, camera.width, camera.height)
        if self._planar:
            splats, planes = self._backend.project_planar(_in_use(columns, count), self.view, options)
            return Projected(*splats, planes, extent, options)
        geometry, colors, radii = map(
            torch.from_numpy, project(_table(columns, count), self.view.numpy(), options, self._space)
        )
        return Projected(geometry, colors, radii, None, extent, options)

    def blend(self, splats: Projected) -> tuple[Blended, Any]:
        geometry, colors, radii = map(array_of, splats[:3])
        width, height = splats.extent.width, splats.extent.height
        tiles = bin_splats(geometry, radii, width, height, self._space)
        if splats.planes is not None:
            planar = PlanarSplats(splats.geometry, splats.planes, splats.options.surfels)
            drawn = self._backend.blend_planar(planar, splats.colors, splats.channels, tiles)
            return Blended(*drawn), (splats, tiles, drawn)
        behind = self.background.numpy() * (not self._outputs.layers)
        planes, _ = colored = blend_colors(geometry, colors, tiles, behind, self._space)
        alpha = (
            torch.from_numpy(planes[ALPHA_PLANE : ALPHA_PLANE + 1, :height, :width])
            if self._outputs.layers
            else None
        )
        return Blended(_image_in(planes, width, height), alpha), (splats, tiles, colored)

    def photometric(self, image: Tensor) -> Tensor:
        loss, planes_grad = self._compare(image, self._photo)
        self.loss.numpy()[0] += loss
        return _image_in(planes_grad, image.shape[1], image.shape[0])

    def compare(self, image: Tensor, photo: Pixels) -> tuple[Tensor, Tensor]:
        loss, planes_grad = self._compare(image, photo)
        return torch.tensor([loss]), _image_in(planes_grad.copy(), image.shape[1], image.shape[0])

    def _compare(self, image: Tensor, photo: Pixels) -> tuple[float, np.ndarray]:
        change = (self.background.numpy() - self._plain_background).tolist()
        return loss_and_grad(
            self._planes("image", image), photo, self._space, change, self._problem.ssim_weight
        )

    def zero_gradients(self, splats: Projected) -> SplatGradients:
        return SplatGradients(torch.zeros(len(splats.radii), WIDTH), torch.zeros_like(splats.colors))

    def blend_grad(self, saved: Any, gradient: Blended) -> SplatGradients:
        splats, tiles, drawn = saved
        if splats.planes is not None:
            assert gradient.shape is not None
            planar, given = (
                PlanarSplats(splats.geometry, splats.planes, splats.options.surfels),
                PlanarLayers(gradient.color, gradient.shape),
            )
            return SplatGradients(
                *self._backend.blend_planar_grad(planar, splats.colors, tiles, drawn, given)
            )
        planes_grad = self._planes("gradient", gradient.color)
        if gradient.shape is not None:
            planes_grad[ALPHA_PLANE, : tiles.height, : tiles.width] = gradient.shape.numpy()[0]
        sums = blend_colors_grad(
            array_of(splats.geometry), array_of(splats.colors), tiles, drawn, planes_grad, self._space
        )
        return SplatGradients(torch.from_numpy(sums), torch.from_numpy(sums[:, _COLORS]))

    def project_grad(
        self, columns: Columns, splats: Projected, gradients: SplatGradients, sink: Sink
    ) -> None:
        state, view, options = self._state, self.view.numpy(), splats.options
        if not math.isfinite(self.loss.numpy()[0]):
            raise DivergedError(self._first_step + self._taken)
        table, moving, sums = (
            _table(columns, state.count),
            moving_at(view, options.basis),
            gradients.geometry.numpy(),
        )
        if splats.planes is not None:
            plain, sums = image_plane_gradient(splats, gradients.geometry).numpy(), np.zeros_like(sums)
            sums[:, [*range(6), ABSGRAD, WEIGHT]] = plain
        if state.split_sums is not None:
            add_split_sums(table, moving, view, sums, state.split_sums.numpy(), options.dilation)
        if splats.planes is None and not sink.sums and not sink.extra and sink.views is None:
            tables, arrays = (
                (table, _table(as_columns(state.moments), state.count)),
                SplatArrays(*map(array_of, splats[:3])),
            )
            given = state.statistics.numpy(), view, self._scheduled, arrays, sums, options
            self.view_gradient.numpy()[:] = update(tables, moving, *given)[:VALUES]
        else:
            state.statistics.numpy()[: state.count, :3] += np.c_[
                sums[:, [ABSGRAD, WEIGHT]], sums[:, WEIGHT] > 0
            ]
            self._accumulate(_in_use(columns, state.count), splats, gradients, sink)

    def _accumulate(self, columns: Columns, splats: Projected, gradients: SplatGradients, sink: Sink) -> None:
        state, drawn, colors_grad = self._state, splats.radii > 0, gradients.colors.contiguous()
        own = {
            name: torch.zeros_like(column)
            for name, column in state.gaussians.drawn_columns().items()
            if name not in sink.sums
        }
        sums = {name: each[: state.count] for name, each in {**own, **sink.sums}.items()}
        given, into = (columns, self.view, splats.options, Splats(*splats[:3])), as_columns(sums)
        if splats.planes is None:
            geometry_grad = gradients.geometry[:, :FEATURES_GRAD].contiguous()
            _, view_grad = self._backend.project_grad(
                *given, geometry_grad, colors_grad, pose=True, into=into
            )
        else:
            _, view_grad = project_planar_grad(self._backend, *given, gradients.geometry, colors_grad, into)
        assert view_grad is not None
        by_log_exposure = (splats.colors * colors_grad).where(drawn[:, None], 0).sum(dim=0)[:3]
        torch.cat([torque_and_force(self.view, view_grad), by_log_exposure], out=self.view_gradient)
        for name, extra in sink.extra.items():
            sums[name] += extra.nan_to_num(0, 0, 0).where(drawn.view(-1, *(1,) * (extra.ndim - 1)), 0)
        if sink.views is not None:
            sink.views[: state.count] += drawn
        apply_sums(state, self._scheduled, own, drawn.int(), 1)

    def end(self) -> None:
        if self._scheduled["pose_lr"] or self._scheduled["exposure_lr"]:
            learn(self._camera_row, self.view.numpy(), self.view_gradient.numpy(), self._scheduled)
        self._taken, self._loss_sum = self._taken + 1, self._loss_sum + float(self.loss.numpy()[0])

    def apply(self, sums: Mapping[str, Tensor], views: Tensor, batch: int) -> None:
        apply_sums(self._state, self._scheduled, sums, views, batch)
        views.zero_()

    def wait(self) -> Outcome:
        return Outcome(self._first_step + self._taken, self._loss_sum, False)

    def release(self) -> None:
        self._space = Workspace()

    def _planes(self, name: str, image: Tensor) -> np.ndarray:
        """`image` [H, W, 3] in the kernels' padded planes. One that lies in such planes already is not copied."""
        height, width, _ = image.shape
        if (own := self._space.holding(image.data_ptr(), planes_shape(width, height))) is not None:
            return own
        planes = self._space.zeros(name, planes_shape(width, height))
        _image_in(planes, width, height).copy_(image)
        return planes


def _in_use(columns: Columns, count: int) -> Columns:
    return Columns(*(column[:count] for column in columns))


def _table(columns: Columns, count: int) -> Table:
    """Raises for a column that is not contiguous, where a copy would swallow the updates."""
    arrays = (np.asarray(column.numpy()[:count], order="C", copy=False) for column in columns)
    return Table(*(array.view(np.float32) for array in arrays))


def _image_in(planes: np.ndarray, width: int, height: int) -> Tensor:
    return torch.from_numpy(planes[:3, :height, :width].transpose(1, 2, 0))
