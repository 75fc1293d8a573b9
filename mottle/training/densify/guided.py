"""The default strategy: the budget goes to the Gaussians that the photos pull apart."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.scene.rotations import matrix_from_quaternion
from mottle.training.data.occupancy import Occupancy
from mottle.training.densify.strategy import Change, Densification, Strategy, best, in_world, living
from mottle.training.optim.schedule import MIDDLE_STEPS, SHORT_STEPS
from mottle.training.optim.state import TrainingState

_MOST_DISTANCES = 500_000  # from a Gaussian to a camera, in one event
# Steps for each photo, and how far an opacity's logit would decay in a whole run. With fewer, nothing could recover.
_VISITS, _DECAYS = (10, 35, 100, 300), (0.0, 10.0, 18.0, 26.0)
_MOST_DECAY = 0.6  # in one event
_LONG_SCHEDULE = {  # the children are those of Improved-GS (Deng et al. 2025)
    "child_offset": 1.35,
    "child_length": 0.55,
    "child_width": 0.89,
    "child_opacity": 0.6,
    "sharpness": 3.0,
}


@dataclass(frozen=True)
class Guided(Strategy):
    # A Gaussian's chance to split is (absgrad / views^view_power)^sharpness. The plain sum over views
    # starves what few photos see, and the mean overfits it.
    view_power: float = 0.5
    sharpness: float = 4.0

    # Those with less blend weight than this, in pixels per view, make room; but few at a time, as in small
    # photos that can be most of them.
    least_weight: float = 0.15
    most_too_light: float = 0.03  # share of the count
    # A Gaussian that reaches a camera may hide beside the training views, and then veil a new one entirely.
    least_clearance: float = 5.0  # its standard deviations

    # Each event lowers all opacities, as in Improved-GS. The photos push a surface back up, while a veil or a floater
    # that only a few of them lean on fades and is pruned. This is the fall of the logit, for each step.
    opacity_decay: float = 0.0
    # Plain ground would fade too, and leave its colour to what lies beneath. So the capture's points shelter it.
    sheltered: Occupancy | None = field(default=None, repr=False, compare=False)
    sheltered_share: float = 0.3  # of the decay
    # If given, no Gaussian outside it is split. The rest stay too coarse to draw what only one photo shows.
    confined: Occupancy | None = field(default=None, repr=False, compare=False)

    # Two children along the parent's longest axis cover about what the parent did. All are times the parent's.
    child_offset: float = 0.9  # standard deviations
    child_length: float = 0.52
    child_width: float = 0.83
    child_opacity: float = 0.85

    def paced(self, steps: int, long_schedule: float) -> "Guided":
        """Longer runs densify later and less often. A long schedule makes fainter children, farther apart."""
        length = float(np.interp(math.log(max(steps, 1)), np.log([SHORT_STEPS, MIDDLE_STEPS]), [0, 1]))
        schedule = replace(
            self.schedule,
            full_at=self.schedule.full_at + 0.25 * length,
            stop=self.schedule.stop + 0.15 * length,
            shortest_interval=max(self.schedule.shortest_interval, round(1.3 * math.sqrt(steps))),
        )
        changes = {
            name: getattr(self, name) + long_schedule * (value - getattr(self, name))
            for name, value in _LONG_SCHEDULE.items()
        }
        return replace(self, schedule=schedule, **changes)

    def with_opacity_decay(self, steps: int, views: int) -> "Guided":
        """For a scene that shows its surroundings. The more often each photo is visited, the more it is overfitted."""
        decay = float(np.interp(steps / views, _VISITS, _DECAYS)) / max(steps, 1)
        return replace(self, opacity_decay=decay)

    def change(self, state: TrainingState, event: Densification) -> Change:
        kept = living(state.gaussians)
        kept[self._too_light(state)] = False
        kept[self._too_close(state, kept, event.scene.viewpoints)] = False
        parents = self._choose_parents(state, kept, event)
        kept[parents] = False
        if self.opacity_decay:
            self._decay(state.gaussians, min(self.opacity_decay * event.steps, _MOST_DECAY))
        return Change(kept, self.split(state.gaussians[parents]))

    def _decay(self, gaussians: Gaussians, fall: float) -> None:
        gaussians.opacity_logits.sub_(fall)
        if self.sheltered:
            gaussians.opacity_logits.add_(
                self.sheltered.holds(gaussians.means) * (1 - self.sheltered_share) * fall
            )

    def _too_light(self, state: TrainingState) -> Tensor:
        """Only rows that were seen: on a large site, most are out of sight between two events."""
        weights = state.statistic("weight") / state.statistic("views")
        light = (state.statistic("views") >= 2) & (weights < self.least_weight)
        return best(-weights, light, int(self.most_too_light * state.total()), state.ranks)

    def _too_close(self, state: TrainingState, kept: Tensor, viewpoints: Tensor) -> Tensor:
        """Measured along its own axes, so that a wall beside a camera may stay large and flat.

        It looks only at the largest that could be in reach, which bounds both the work and the loss.
        """
        gaussians = state.gaussians
        reach = self.least_clearance * gaussians.scales.amax(dim=1)
        outside = gaussians.means - gaussians.means.clamp(viewpoints.amin(dim=0), viewpoints.amax(dim=0))
        most = min(state.total() // 20, _MOST_DISTANCES // len(viewpoints))
        rows = best(reach, kept & (outside.norm(dim=1) < reach), most, state.ranks)
        axes = matrix_from_quaternion(gaussians.rotations[rows]) / gaussians.scales[rows, None, :]
        offsets = ((viewpoints - gaussians.means[rows, None])[..., None] * axes[:, None]).sum(dim=2)
        return rows[offsets.norm(dim=2).amin(dim=1) < self.least_clearance]

    def _choose_parents(self, state: TrainingState, kept: Tensor, event: Densification) -> Tensor:
        """Rows drawn without replacement."""
        scores = state.statistic("absgrad") / state.statistic("views").clamp_min(1) ** self.view_power
        noise = torch.empty_like(scores).exponential_(generator=event.generator).clamp_min(1e-20)
        eligible = kept & (scores > 0) & scores.isfinite()
        if self.confined:
            eligible &= self.confined.holds(state.gaussians.means)
        return best(
            self.sharpness * scores.log() - noise.log(),
            eligible,
            event.budget - state.total(kept),
            state.ranks,
        )

    def split(self, parents: Gaussians) -> tuple[Gaussians, Gaussians]:
        longest = parents.log_scales.argmax(dim=1, keepdim=True) == torch.arange(3, device=parents.device)
        offsets = in_world(parents, self.child_offset * longest)
        shrinking = torch.where(longest, math.log(self.child_length), math.log(self.child_width))
        child = replace(
            parents,
            log_scales=parents.log_scales + shrinking,
            opacity_logits=(self.child_opacity * parents.opacities).logit(eps=1e-6),
        )
        return replace(child, means=parents.means + offsets), replace(child, means=parents.means - offsets)
