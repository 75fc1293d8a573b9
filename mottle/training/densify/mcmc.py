"""Gaussians as samples of a Markov chain (Kheradmand et al. 2024): the faded move onto the opaque."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.training.densify.strategy import (
    MIN_OPACITY,
    Change,
    Densification,
    DensificationSchedule,
    Strategy,
    in_world,
    living,
    normal_like,
)
from mottle.training.optim.schedule import Hyperparameters
from mottle.training.optim.state import TrainingState

_SAMPLE_SPACING, _SAMPLES = 0.5, 11  # standard deviations; the trapezoid rule is near exact for a bell


@dataclass(frozen=True)
class Mcmc(Strategy):
    schedule: DensificationSchedule = DensificationSchedule(stop=0.8)
    stir_every: ClassVar[int] = 10  # the paper adds noise at every step, which would touch every row
    penalty: float = 0.01  # on the mean opacity, and on the mean scale
    noise: float = 80.0  # per step, times the covariance over the extent
    final_noise_share: float = 0.01

    def adapt(self, hyperparameters: Hyperparameters) -> Hyperparameters:
        return replace(hyperparameters, opacity_penalty=self.penalty, scale_penalty=self.penalty)

    def change(self, state: TrainingState, event: Densification) -> Change:
        kept = living(state.gaussians)
        chances = state.gaussians.opacities.where(kept, 0).double().clamp_min(1e-30 * kept)
        wanted = state.ranks.share_of(event.budget - state.total(kept), chances.sum())
        if wanted <= 0:
            return Change(kept)
        chances = chances.cumsum(dim=0)
        draws = chances.new_empty(wanted).uniform_(generator=event.generator) * chances[-1]
        sources, extra = torch.searchsorted(chances, draws, right=True).unique(return_counts=True)
        copies = shared_among(state.gaussians[sources], extra + 1)
        kept[sources] = False
        return Change(kept, (copies, copies[torch.repeat_interleave(extra)]))

    def stir(self, gaussians: Gaussians, event: Densification) -> None:
        """Nearly faded Gaussians wander, mostly along their long axes."""
        size = self.noise * self.final_noise_share**event.done * math.sqrt(event.steps) / event.scene.extent
        gate = (100 * (MIN_OPACITY - gaussians.opacities)).sigmoid()
        offsets = in_world(gaussians, gaussians.scales * normal_like(gaussians.means, event))
        gaussians.means.add_(size * gate[:, None] * offsets)


def shared_among(parents: Gaussians, counts: Tensor) -> Gaussians:
    """What each parent becomes so that `counts` copies, blended, keep its peak and its integral along a line."""
    opacities, counts = parents.opacities.clamp(1e-6, 1 - 1e-6), counts.to(parents.means)
    shares = -((-opacities).log1p() / counts).expm1()
    bell = (-0.5 * (_SAMPLE_SPACING * torch.arange(_SAMPLES).to(counts)) ** 2).exp()
    blended = -(counts[:, None] * (-shares[:, None] * bell).log1p()).expm1()
    stretch = opacities * torch.trapezoid(bell) / torch.trapezoid(blended)
    return replace(
        parents,
        log_scales=parents.log_scales + stretch.log()[:, None],
        opacity_logits=shares.clamp_min(MIN_OPACITY).logit(),
    )
