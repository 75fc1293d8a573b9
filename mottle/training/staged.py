"""The `Step` protocol made of `Parts`: for batches of views, and for rows that are spread over ranks."""

import math
from typing import Protocol

import numpy as np
from torch import Tensor

from mottle.rasterizer import backends
from mottle.rasterizer.stages import Splats
from mottle.training.batch import Batch
from mottle.training.host_step import HostStep
from mottle.training.optim.state import TrainingState
from mottle.training.parts import Parts, Sight
from mottle.training.step import DivergedError, Pixels, Problem


def parts_for(state: TrainingState) -> Parts:
    if launcher := backends.launcher_on(state.parameters.device):
        from mottle.training.cuda.parts import CudaParts

        return CudaParts(state, launcher)
    from mottle.training.cpu.parts import CpuParts

    return CpuParts(state)


def backdrop_for(problem: Problem, step: int, photo: Pixels) -> tuple[np.ndarray, np.ndarray]:
    """The colour to draw over, and that minus the one that the photo's colour is over."""
    plain = np.array(problem.background, np.float32)
    behind = plain if photo.alpha is None else problem.plan[step]["backdrop"]
    return behind, behind - plain


class Canvas(Protocol):
    def score(self, splats: Splats, step: int) -> tuple[float, Tensor]:
        """The loss of that step's photo, and each splat's SUMS of parts.py."""


class WholeCanvas:
    def __init__(self, problem: Problem, parts: Parts) -> None:
        self._problem, self._parts = problem, parts

    def score(self, splats: Splats, step: int) -> tuple[float, Tensor]:
        (photo,) = self._problem.photos.lend(self._problem.plan["view"], step, step + 1)
        behind, change = backdrop_for(self._problem, step, photo)
        drawing = self._parts.draw(splats, photo.color.shape[1], photo.color.shape[0], behind)
        loss, image_grad = self._parts.compare(drawing.image, photo, change)
        sums = self._parts.draw_grad(drawing, image_grad)
        return float(loss), sums


class StagedStep(HostStep):
    def __init__(
        self, state: TrainingState, problem: Problem, parts: Parts, canvas: Canvas, batch: int = 1
    ) -> None:
        super().__init__(state, problem, Batch(state, parts) if batch > 1 else None, batch)
        self._parts, self.canvas = parts, canvas

    def advance(self, until: int) -> float:
        self._own_share = self._state.count / max(self._state.total(), 1)
        return super().advance(until)

    def _step(self, planned: np.void, view: np.ndarray) -> tuple[float, Tensor]:
        state, planned = self._state, planned.copy()
        planned["opacity_penalty"] *= self._own_share
        planned["scale_penalty"] *= self._own_share
        sight = Sight(view, planned, self._parts.project(view, int(planned["sh_degree"])))
        loss, sums = self.canvas.score(sight.splats, state.step)
        if not math.isfinite(loss):
            raise DivergedError(state.step)
        if state.split_sums is not None:
            self._parts.add_split_sums(sight, sums)
        return loss, self._batch.add(sight, sums) if self._batch else self._parts.update(sight, sums)
