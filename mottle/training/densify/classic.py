"""The original rule (Kerbl et al. 2023): clone or split wherever the image gradient passes a threshold."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.training.densify.strategy import (
    Change,
    Densification,
    DensificationSchedule,
    Strategy,
    best,
    in_world,
    living,
    normal_like,
)
from mottle.training.optim.schedule import Hyperparameters
from mottle.training.optim.state import TrainingState

SHRINKING = math.log(1.6)  # of a large parent's scales
_RESET_LOGIT = math.log(0.01 / 0.99)


@dataclass(frozen=True)
class Classic(Strategy):
    """The count follows from the threshold. The budget only caps it, and then the steepest slopes go first."""

    schedule: DensificationSchedule = DensificationSchedule(full_at=0, stop=0.5, most_growth=1)
    needs_split_sums: ClassVar[bool] = True
    least_slope: float = 2e-4  # the mean over views
    large: float = 0.01  # extents; a parent whose longest scale is above this splits, and any other is cloned
    huge: float = 0.1  # extents; removed once opacities have been reset
    reset_every: int = 3_000  # steps

    def adapt(self, hyperparameters: Hyperparameters) -> Hyperparameters:
        return replace(hyperparameters, opacity_penalty=0, scale_penalty=0)  # resets do their work

    def change(self, state: TrainingState, event: Densification) -> Change:
        assert state.split_sums is not None
        gaussians = state.gaussians
        kept = living(gaussians)
        if state.step - event.steps >= self.reset_every:
            kept &= gaussians.scales.amax(dim=1) <= self.huge * event.scene.extent
        means = state.split_sums[: state.count] / state.statistic("views").clamp_min(1)[:, None]
        slopes = means[:, 0].nan_to_num(0, 0)
        parents = (kept & (slopes >= self.least_slope)).nonzero()[:, 0]
        parents = parents[self.worth_splitting(means[parents], event)]
        parents = parents[best(slopes[parents], kept[parents], event.budget - state.total(kept), state.ranks)]

        large = gaussians.scales[parents].amax(dim=1) > self.large * event.scene.extent
        if state.step >= self.reset_every and state.step % self.reset_every < event.steps:
            gaussians.opacity_logits.clamp_(max=_RESET_LOGIT)
            state.moments["opacity_logits"].zero_()
        kept[parents] = False
        return Change(kept, self.split(gaussians[parents], large, means[parents], event))

    def worth_splitting(self, split_means: Tensor, event: Densification) -> Tensor:
        """[N] a further test of rows that pass the threshold, from their mean SPLIT_SUMS."""
        return torch.ones_like(split_means[:, 0], dtype=torch.bool)

    def split(
        self, parents: Gaussians, large: Tensor, split_means: Tensor, event: Densification
    ) -> tuple[Gaussians, Gaussians]:
        """A large parent gives two smaller samples of itself. A clone is nudged, so that the two can part."""
        spread = torch.where(large, 1.0, 0.05)[:, None]
        child = replace(parents, log_scales=parents.log_scales - SHRINKING * large[:, None])
        first, second = (in_world(parents, spread * normal_like(parents.means, event)) for _ in range(2))
        return replace(child, means=parents.means + first), replace(child, means=parents.means + second)
