"""The default strategy: the budget goes to the Gaussians that the photos pull apart."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.training.density.strategy import Change, Event, Strategy, best, in_world, living
from mottle.training.state import TrainingState


@dataclass(frozen=True)
class Guided(Strategy):
    # A Gaussian's chance to split is (pull / views^view_power)^sharpness. The plain sum over views
    # starves what few photos see, and the mean overfits it.
    view_power: float = 0.5
    sharpness: float = 3.0

    # Two children along the parent's longest axis cover about what the parent did. All are times the parent's.
    child_offset: float = 1.35  # standard deviations
    child_length: float = 0.55
    child_width: float = 0.893
    child_opacity: float = 0.6

    def change(self, state: TrainingState, event: Event) -> Change:
        kept = living(state.gaussians)
        parents = self._choose_parents(state, kept, event)
        kept[parents] = False
        return Change(kept, self.split(state.gaussians[parents]))

    def _choose_parents(self, state: TrainingState, kept: Tensor, event: Event) -> Tensor:
        """Rows drawn without replacement."""
        scores = state.statistic("pull") / state.statistic("views").clamp_min(1) ** self.view_power
        noise = torch.empty_like(scores).exponential_(generator=event.generator).clamp_min(1e-20)
        eligible = kept & (scores > 0) & scores.isfinite()
        return best(self.sharpness * scores.log() - noise.log(), eligible, event.most - int(kept.sum()))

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
