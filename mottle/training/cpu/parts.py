"""The `Parts` protocol on a CPU."""

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.cpu.backend import array_of, table_of
from mottle.rasterizer.cpu.binning import bin_splats
from mottle.rasterizer.cpu.blend import FEATURES_GRAD, PULL, WEIGHT, blend, blend_grad
from mottle.rasterizer.cpu.lanes import WIDTH
from mottle.rasterizer.cpu.motion import moving_at
from mottle.rasterizer.cpu.project import SplatArrays, project, project_grad
from mottle.rasterizer.cpu.projection import Table
from mottle.rasterizer.cpu.tile import planes_shape
from mottle.rasterizer.cpu.workspace import Workspace
from mottle.rasterizer.stages import Columns, Options, Splats, basis_of
from mottle.training.corrections import VALUES
from mottle.training.cpu.adam import adam_table
from mottle.training.cpu.loss import loss_and_grad
from mottle.training.cpu.split_sums import add_split_sums
from mottle.training.cpu.step import in_place
from mottle.training.cpu.update import update
from mottle.training.optim.state import TrainingState
from mottle.training.parts import Drawing, Sight
from mottle.training.step import Pixels

_COLUMNS = [*range(6), PULL, WEIGHT, *range(FEATURES_GRAD, FEATURES_GRAD + 4)]  # of SUMS, in the blend's own


class CpuParts:
    def __init__(self, state: TrainingState) -> None:
        self._state, self._space, self._basis = state, Workspace(), basis_of(state.parameters)

    @property
    def _table(self) -> Table:
        return in_place(Columns.of(self._state.parameters), self._state.count)

    def project(self, view: np.ndarray, sh_degree: int) -> Splats:
        splats = project(self._table, view, Options(sh_degree, basis=self._basis), self._space)
        return Splats(*map(torch.from_numpy, splats))

    def draw(self, splats: Splats, width: int, height: int, behind: np.ndarray) -> Drawing:
        geometry, colors, radii = map(array_of, splats)
        tiles = bin_splats(geometry, radii, width, height, self._space)
        planes = blend(geometry, colors, tiles, np.array([*behind, 0], np.float32), self._space)
        return Drawing(_image_in(planes, width, height), (geometry, colors, tiles, planes))

    def compare(self, image: Tensor, photo: Pixels, background_change: np.ndarray) -> tuple[Tensor, Tensor]:
        loss, planes_grad = loss_and_grad(self._planes(image), photo, self._space, background_change.tolist())
        return torch.tensor(loss), _image_in(planes_grad.copy(), image.shape[1], image.shape[0])

    def draw_grad(self, drawing: Drawing, image_grad: Tensor) -> Tensor:
        geometry, colors, tiles, planes = drawing.record
        sums = blend_grad(geometry, colors, tiles, planes, self._planes(image_grad), self._space)
        return torch.from_numpy(sums.take(_COLUMNS, axis=1))

    def add_split_sums(self, sight: Sight, sums: Tensor) -> None:
        assert self._state.split_sums is not None
        moving, into = moving_at(sight.view, self._basis), self._state.split_sums.numpy()
        add_split_sums(self._table, moving, sight.view, self._widened(sums), into)

    def update(self, sight: Sight, sums: Tensor) -> Tensor:
        state, splats = self._state, SplatArrays(*map(array_of, sight.splats))
        tables = self._table, in_place(state.moments, state.count)
        moving = moving_at(sight.view, self._basis)
        statistics = state.statistics.numpy()
        view_sums = update(tables, moving, statistics, sight.view, sight.planned, splats, self._widened(sums))
        return torch.from_numpy(view_sums[:VALUES])

    def accumulate(self, sight: Sight, geometry_grad: Tensor, colors_grad: Tensor, into: Columns) -> Tensor:
        options = Options(int(sight.planned["sh_degree"]), basis=self._basis)
        splats = SplatArrays(*map(array_of, sight.splats))
        grads = array_of(geometry_grad), array_of(colors_grad)
        return torch.from_numpy(
            project_grad(self._table, sight.view, options, splats, grads, table_of(into))[1]
        )

    def adam(
        self, values: Tensor, words: Tensor, grad: Tensor, rates: Tensor, drawn: Tensor, numbers: Tensor
    ) -> None:
        adam_table(
            *(each.numpy() for each in (values, words.view(torch.float32), grad, rates, drawn, numbers))
        )

    def _planes(self, image: Tensor) -> np.ndarray:
        height, width, _ = image.shape
        planes = self._space.zeros("given planes", planes_shape(width, height))
        _image_in(planes, width, height).copy_(image)
        return planes

    def _widened(self, sums: Tensor) -> np.ndarray:
        wide = self._space.zeros("given sums", (len(sums), WIDTH))
        wide[:, _COLUMNS] = sums.numpy()
        return wide


def _image_in(planes: np.ndarray, width: int, height: int) -> Tensor:
    return torch.from_numpy(planes[:3, :height, :width].transpose(1, 2, 0))
