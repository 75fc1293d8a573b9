"""The `Step` protocol on a CPU."""

import math

import numpy as np

from mottle.rasterizer.cpu.backend import array_of
from mottle.rasterizer.cpu.binning import bin_splats
from mottle.rasterizer.cpu.blend import blend, blend_grad
from mottle.rasterizer.cpu.motion import moving_at
from mottle.rasterizer.cpu.project import project
from mottle.rasterizer.cpu.projection import Table
from mottle.rasterizer.cpu.workspace import Workspace
from mottle.rasterizer.stages import Columns, Options, basis_of, pack_view
from mottle.training.corrections import corrected_view, learn, rows_of
from mottle.training.cpu.loss import loss_and_grad
from mottle.training.cpu.split_sums import add_split_sums
from mottle.training.cpu.update import update
from mottle.training.optim.state import TrainingState
from mottle.training.step import DivergedError, Pixels, Problem


class CpuStep:
    """Calls no torch operation while it steps: torch's threads would spin on the cores that ours need."""

    def __init__(self, state: TrainingState, problem: Problem) -> None:
        self._state = state
        self._plan = problem.plan
        self._views = [array_of(pack_view(camera)) for camera in problem.cameras]
        self._photos = problem.photos
        self._corrections = rows_of(state.corrections)
        self._background = np.array([*problem.background, 0], np.float32)
        self._space = Workspace()

    def advance(self, until: int) -> float:
        state = self._state
        tables = in_place(Columns.of(state.parameters), state.count), in_place(state.moments, state.count)
        statistics = np.asarray(state.statistics.numpy(), order="C", copy=False)
        losses = []
        while state.step < until:
            for photo in self._photos.lend(self._plan["view"], state.step, until):
                losses.append(self._step(tables, statistics, photo))
                state.step += 1
        return math.fsum(losses) / max(len(losses), 1)

    def _step(self, tables: tuple[Table, Table], statistics: np.ndarray, photo: Pixels) -> float:
        planned, space = self._plan[self._state.step], self._space
        correction = self._corrections[planned["view"] + planned["to_leader"]]
        view = corrected_view(self._views[planned["view"]], correction)
        height, width, _ = photo.color.shape
        behind = self._background if photo.alpha is None else np.array([*planned["backdrop"], 0], np.float32)

        basis = basis_of(self._state.parameters)
        splats = project(tables[0], view, Options(planned["sh_degree"], basis=basis), space)
        tiles = bin_splats(splats.geometry, splats.radii, width, height, space)
        planes = blend(splats.geometry, splats.colors, tiles, behind, space)
        loss, planes_grad = loss_and_grad(planes, photo, space, (behind - self._background)[:3].tolist())
        if not math.isfinite(loss):
            raise DivergedError(self._state.step)
        sums = blend_grad(splats.geometry, splats.colors, tiles, planes, planes_grad, space)
        moving = moving_at(view, basis)
        if self._state.split_sums is not None:
            add_split_sums(tables[0], moving, view, sums, self._state.split_sums.numpy())
        view_sums = update(tables, moving, statistics, view, planned, splats, sums)
        if planned["pose_rate"] or planned["gain_rate"]:
            learn(correction, view, view_sums, planned)
        return loss


def in_place(columns: Columns, count: int) -> Table:
    """Raises for a column that is not contiguous, where a copy would swallow the updates."""
    arrays = (np.asarray(column[:count].numpy(), order="C", copy=False) for column in columns)
    return Table(*(array.view(np.float32) for array in arrays))
