"""Density control in space and time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.motion import FOREVER, Motion
from mottle.training.densify.guided import Guided
from mottle.training.densify.strategy import Change, Densification, DensificationSchedule
from mottle.training.optim.state import TrainingState

Reinitialize = Callable[
    [TrainingState, int, torch.Generator], Gaussians
]  # at most so many, where error stays high

_ROWS_AROUND = 3  # to each side; rows are in an order that keeps neighbours in space and time together


@dataclass(frozen=True)
class Temporal(Guided):
    # A brief row is seen in few steps, and an event draws a frame from every camera.
    schedule: DensificationSchedule = DensificationSchedule(events=40, shortest_interval=100)
    view_power: float = 0.75

    shortest_life: float = 0.5  # frames; any shorter would leave gaps between them in slow motion
    split_life: float = 1.2  # frames; every third parent that lasts longer is split in time
    smoothing: float = 0.3  # how far a velocity moves to that of its neighbours, in one event
    reinitialized_share: float = 0.01  # of the count, in one event
    reinitialize: Reinitialize | None = None
    # Of a long clip, the most of the rows that are still and that move. The time windows share the still ones,
    # so none may fill up with them, and each needs room for what its neighbours grow into it.
    shares: tuple[float, float] | None = None

    def change(self, state: TrainingState, event: Densification) -> Change:
        gaussians = state.gaussians
        gaussians.moves.log_lifetimes.clamp_(min=math.log(self.shortest_life * gaussians.clip.interval))
        smooth_velocities(gaussians, self.smoothing)
        settle(gaussians)
        wanted = (
            math.ceil(self.reinitialized_share * state.total()) if self.reinitialize and event.budget else 0
        )
        if self.shares:
            still, budget = gaussians.still_rows(), state.ranks.size * state.budget
            for rows, share in zip((still, ~still), self.shares, strict=True):
                if state.total(rows) >= share * budget:
                    state.statistic("absgrad").masked_fill_(rows, 0)
            event = event._replace(budget=min(event.budget, int(sum(self.shares) * budget)))
        kept, born = super().change(state, event._replace(budget=event.budget - wanted))
        room = min(wanted, event.budget - state.ranks.total(int(kept.sum()) + sum(map(len, born))))
        if self.reinitialize and room > 0:
            born = [*born, self.reinitialize(state, room, event.generator)]
        return Change(kept, born)

    def split(self, parents: Gaussians) -> tuple[Gaussians, Gaussians]:
        lives = parents.moves.log_lifetimes
        in_time = (lives > math.log(self.split_life * parents.clip.interval)) & (lives < FOREVER)
        in_time &= torch.arange(len(parents), device=parents.device) % 3 == 0
        first, second = super().split(parents[~in_time])
        earlier, later = split_in_time(parents[in_time])
        return concatenate([first, earlier]), concatenate([second, later])


def split_in_time(parents: Gaussians) -> tuple[Gaussians, Gaussians]:
    """Two briefer Gaussians on the parent's path, which together fade about as it did."""
    apart = 0.6 * parents.moves.log_lifetimes.exp().clamp_max(0.5)
    fainter = replace(parents, opacity_logits=(0.85 * parents.opacities).logit(eps=1e-6))
    children = retimed(fainter, -apart), retimed(fainter, apart)
    for child in children:
        child.moves.log_lifetimes.add_(math.log(0.65))
    return children


def retimed(gaussians: Gaussians, later: Tensor) -> Gaussians:
    """With each row's own time `later` [N], and its path as it was."""
    basis, (times, log_lifetimes, travel, turning) = gaussians.basis, gaussians.moves
    powers = basis.terms if basis.kind == "polynomial" else 1

    def expanded(constant: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
        series = [constant, *terms[:, :powers].unbind(dim=1)]
        for lowest in range(len(series) - 1):  # Horner's rule, once for each derivative
            for power in reversed(range(lowest, len(series) - 1)):
                series[power] = series[power] + later[:, None] * series[power + 1]
        return series[0], torch.cat([*(term[:, None] for term in series[1:]), terms[:, powers:]], dim=1)

    (means, travel), (rotations, turning) = (
        expanded(gaussians.means, travel),
        expanded(gaussians.rotations, turning),
    )
    motion = Motion(times + later, log_lifetimes, travel, turning).joined()
    return replace(gaussians, means=means, rotations=rotations, motion=motion)


def smooth_velocities(gaussians: Gaussians, share: float) -> None:
    """Move each velocity, in place, toward those of the rows around it that it overlaps in space and time."""
    times, log_lifetimes, travel, _ = gaussians.moves
    velocities, lives, sizes = travel[:, 0], log_lifetimes.exp(), 2 * gaussians.scales.amax(dim=1)
    moving = log_lifetimes < FOREVER
    pulls, weights = torch.zeros_like(velocities), torch.ones_like(times)
    for gap in range(1, _ROWS_AROUND + 1):
        these, those = slice(None, -gap), slice(gap, None)
        waited, differing = times[those] - times[these], velocities[those] - velocities[these]
        apart = gaussians.means[those] - gaussians.means[these] - waited[:, None] * velocities[these]
        distances2 = (apart.norm(dim=1) / (sizes[these] + sizes[those])).square()
        distances2 += (waited / (lives[these] + lives[those])).square()
        weight = (-distances2).exp().where(moving[these] & moving[those], 0).nan_to_num(0)
        pull = (weight[:, None] * differing).nan_to_num(0, 0, 0)
        pulls[these] += pull
        pulls[those] -= pull
        weights[these] += weight
        weights[those] += weight
    velocities += share * pulls / weights[:, None]


def settle(gaussians: Gaussians) -> None:
    """Make still, in place, the rows that hardly fade in the whole clip and stay within their own size."""
    assert gaussians.motion is not None
    rows = (gaussians.moves.log_lifetimes > 0).nonzero()[:, 0]
    lasting = gaussians[rows]
    first, middle, last = (lasting.sliced(time) for time in (0.0, 0.5, 1.0))
    wander = (first.means - middle.means).norm(dim=1).maximum((last.means - middle.means).norm(dim=1))
    settled = (wander < lasting.scales.median(dim=1).values) & ~lasting.still_rows()
    rows, middle = rows[settled], middle[settled]
    for name, column in middle.drawn_columns().items():
        getattr(gaussians, name)[rows] = column
    gaussians.motion[rows] = gaussians.basis.still(middle.means)
