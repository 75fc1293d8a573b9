"""The `Step` protocol on a CPU."""

import math

import numpy as np

from mottle.rasterizer.cpu.backend import array_of
from mottle.rasterizer.cpu.binning import bin_splats
from mottle.rasterizer.cpu.blend import blend, blend_grad
from mottle.rasterizer.cpu.project import project
from mottle.rasterizer.cpu.projection import Table
from mottle.rasterizer.cpu.workspace import Workspace
from mottle.rasterizer.stages import Options, pack_view
from mottle.scene.gaussians import Gaussians
from mottle.training.cpu.loss import loss_and_grad
from mottle.training.cpu.update import update
from mottle.training.state import TrainingState
from mottle.training.step import DivergedError, Problem


class CpuStep:
    """Calls no torch operation while it steps: torch's threads would spin on the cores that ours need."""

    def __init__(self, state: TrainingState, problem: Problem) -> None:
        self._state = state
        self._plan = problem.plan
        self._views = [array_of(pack_view(target.camera)) for target in problem.targets]
        self._photos = [target.photo.numpy() for target in problem.targets]
        self._background = np.array([*problem.background, 0], np.float32)
        self._space = Workspace()

    def advance(self, until: int) -> float:
        state = self._state
        values, firsts, seconds = (
            _in_place(gaussians[: state.count])
            for gaussians in (state.parameters, state.first_moments, state.second_moments)
        )
        statistics = np.asarray(state.statistics.numpy(), order="C", copy=False)
        losses = []
        while state.step < until:
            losses.append(self._step((values, firsts, seconds), statistics))
            state.step += 1
        return math.fsum(losses) / max(len(losses), 1)

    def _step(self, tables: tuple[Table, Table, Table], statistics: np.ndarray) -> float:
        planned, space = self._plan[self._state.step], self._space
        view, photo = self._views[planned["view"]], self._photos[planned["view"]]
        height, width, _ = photo.shape

        splats = project(tables[0], view, Options(planned["sh_degree"]), space)
        tiles = bin_splats(splats.geometry, splats.radii, width, height, space)
        planes = blend(splats.geometry, splats.colors, tiles, self._background, space)
        loss, planes_grad = loss_and_grad(planes, photo, space)
        if not math.isfinite(loss):
            raise DivergedError(self._state.step)
        sums = blend_grad(splats.geometry, splats.colors, tiles, planes, planes_grad, space)
        update(tables, statistics, view, planned, splats, sums)
        return loss


def _in_place(gaussians: Gaussians) -> Table:
    """Raises for a column that is not contiguous, where a copy would swallow the updates."""
    return Table(
        *(np.asarray(column.numpy(), order="C", copy=False) for column in gaussians.columns().values())
    )
