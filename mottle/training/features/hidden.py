"""Prunes large Gaussians that hide behind the scene.

They stay because they tint a few pixels through some gap. From off the capture's path they show whole, as blots.
"""

import math

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.training.data.frame import positions_of
from mottle.training.feature import Callback, Feature
from mottle.training.optim.state import TrainingState
from mottle.training.problem import Problem

_LEAST_SHOWN = 0.25  # its blend weight in all photos together, over its area in one
_LEAST_AREA = 1e-4  # of a photo; a smaller one is no blot
_PASSES = 2  # over the photos; so many steps are sure to hold each of them
_SUMMED_SINCE = "weights_summed_since"  # in the state's records
_LATEST = 0.96  # share of the run; the rest heals the gaps


def areas(gaussians: Gaussians, viewpoints: Tensor, focal_length: float) -> Tensor:
    """[N] in pixels, times the opacity, as seen end on from the root mean square distance of the `viewpoints`."""
    spread = viewpoints.var(dim=0, correction=0).sum()
    squares = (gaussians.means - viewpoints.mean(dim=0)).square().sum(dim=1) + spread
    sections = (gaussians.log_scales.sum(dim=1) - gaussians.log_scales.amax(dim=1)).exp()
    return 2 * math.pi * focal_length**2 * gaussians.opacities * sections / squares


def hidden_feature(last_densification: int, until: float = 1.0) -> Feature:
    """It goes by the blend weights that the steps have summed since then, and ends by the share `until` of the run."""

    def callbacks(state: TrainingState, problem: Problem) -> list[Callback]:
        cameras, steps = problem.cameras, round(until * len(problem.schedule))
        when = max(last_densification + _PASSES * len(cameras), (last_densification + steps) // 2)
        viewpoints = positions_of(cameras).to(state.parameters.means)
        smallest = min(cameras, key=lambda camera: camera.fx)

        def begin() -> None:
            state.records[_SUMMED_SINCE] = last_densification

        def prune() -> None:
            if state.records.get(_SUMMED_SINCE) != last_densification or state.together > 1:
                return  # it was resumed with another length
            shown = state.statistic("weight") * len(cameras) / (when - last_densification)
            area = areas(state.gaussians, viewpoints, smallest.fx)
            hidden = (shown < _LEAST_SHOWN * area) & (area > _LEAST_AREA * smallest.width * smallest.height)
            if not hidden.all():
                state.keep(torch.nonzero(~hidden)[:, 0])

        if when > _LATEST * steps:
            return []
        return [Callback([last_densification], begin), Callback([when], prune, optional=True)]

    return Feature("hidden Gaussians", callbacks=callbacks)
