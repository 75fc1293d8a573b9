"""What the steps share that the host takes photo by photo: ending batches, and correcting the views."""

import math
from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor

from mottle.rasterizer.stages import pack_view
from mottle.training.batch import Batch
from mottle.training.corrections import corrected_view, learn, rows_of
from mottle.training.optim.state import TrainingState
from mottle.training.step import Problem


class HostStep(ABC):
    """A batch ends early at `until`. A loss that is not finite discards the gradients of its whole batch."""

    def __init__(self, state: TrainingState, problem: Problem, batch: Batch | None, batch_size: int) -> None:
        self._state, self._problem, self._batch, self._batch_size = state, problem, batch, batch_size
        self._views = [pack_view(camera).numpy() for camera in problem.cameras]

    @abstractmethod
    def _step(self, planned: np.void, view: np.ndarray) -> tuple[float, Tensor]:
        """Train on a packed and corrected `view`. Returns the loss, and this rank's sums for `corrections.learn`."""

    def advance(self, until: int) -> float:
        state, first, losses = self._state, self._state.step, []
        on_host = state.corrections.to("cpu", copy=True)
        try:
            while state.step < until:
                planned = self._problem.plan[state.step]
                losses.append(self._corrected_step(planned, rows_of(on_host)))
                state.step += 1
                if self._batch and (state.step == until or (state.step - first) % self._batch_size == 0):
                    self._batch.apply(planned)
        except BaseException:
            if self._batch:
                self._batch.discard()
            raise
        finally:
            state.corrections.copy_(on_host)
        return math.fsum(losses) / max(len(losses), 1)

    def _corrected_step(self, planned: np.void, corrections: np.ndarray) -> float:
        correction = corrections[planned["view"] + planned["to_leader"]]
        view = corrected_view(self._views[planned["view"]], correction)
        loss, view_sums = self._step(planned, view)
        if planned["pose_rate"] or planned["gain_rate"]:
            of_all_ranks = self._state.ranks.gathered(view_sums).cpu().double().numpy().sum(axis=0)
            learn(correction, view, of_all_ranks, planned)
        return loss
