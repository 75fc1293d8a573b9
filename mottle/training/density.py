"""Density control: removes Gaussians that have faded, and splits those that the photos pull apart."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.scene.neighbours import morton_order
from mottle.scene.rotations import matrix_from_quaternion
from mottle.training.state import TrainingState

# Two children at +-offset along the parent's longest axis cover about what the parent did.
_CHILD_OFFSET = 0.45 * 3  # in the parent's standard deviations
_CHILD_LENGTH = 0.55
_CHILD_WIDTH = 0.893


@dataclass(frozen=True)
class DensitySchedule:
    """Times are shares of the run."""

    start: float = 0.02
    full_at: float = 0.5  # the budget is reached here
    stop: float = 0.8  # until here, splits refill the rows that pruning frees
    events: int = 150  # at most, between start and stop
    shortest_interval: int = 50  # steps; the statistics need this many views to mean something
    most_growth: float = 0.3  # share of the Gaussians that one event may split
    min_opacity: float = 0.005
    child_opacity: float = 0.6  # times the parent's
    # A Gaussian's chance to split is (pull / views^view_power)^sharpness. The plain sum over views
    # starves what few photos see, and the mean overfits it.
    view_power: float = 0.5
    sharpness: float = 3.0


class DensityControl:
    def __init__(
        self, schedule: DensitySchedule, state: TrainingState, steps: int, seed_count: int, seed: int
    ) -> None:
        self._schedule, self._state, self._steps = schedule, state, steps
        self._seed_count, self._seed = seed_count, seed
        self.growing = True  # False once memory has run short
        interval = max(
            schedule.shortest_interval, round((schedule.stop - schedule.start) * steps / schedule.events)
        )
        self.event_steps = range(
            max(interval, round(schedule.start * steps)), round(schedule.stop * steps) + 1, interval
        )

    def adjust(self) -> None:
        """Prune, split and reorder. Call it after each of `event_steps`."""
        state = self._state
        finite = state.gaussians.finite_rows()
        alive = finite & (state.gaussians.opacities >= self._schedule.min_opacity)
        state.keep((alive if alive.any() else finite).nonzero()[:, 0])
        if self.growing:
            self._split(self._choose_parents(self._wanted_count() - state.count))
        state.keep(morton_order(state.gaussians.means))  # neighbours in space are drawn and updated together
        state.statistics.zero_()

    def _wanted_count(self) -> int:
        schedule, state = self._schedule, self._state
        done = (state.step / self._steps - schedule.start) / (schedule.full_at - schedule.start)
        wanted = self._seed_count + (state.capacity - self._seed_count) * math.sqrt(min(max(done, 0), 1))
        return min(round(wanted), math.ceil(state.count * (1 + schedule.most_growth)))

    def _choose_parents(self, count: int) -> Tensor:
        """Rows drawn without replacement, the likelier the harder pixels pull on them."""
        state, schedule = self._state, self._schedule
        scores = state.statistic("pull") / state.statistic("views").clamp_min(1) ** schedule.view_power
        scores = scores.nan_to_num(0, 0)
        # Keyed by the step, so that a resumed run draws the same numbers.
        key = int(np.random.SeedSequence([self._seed, state.step]).generate_state(1)[0])
        generator = torch.Generator(scores.device).manual_seed(key)
        noise = torch.empty_like(scores).exponential_(generator=generator).clamp_min(1e-20)
        count = min(max(count, 0), int((scores > 0).sum()))
        return (schedule.sharpness * scores.log() - noise.log()).topk(count, sorted=False).indices

    def _split(self, parents: Tensor) -> None:
        state = self._state
        first, second = split_along_longest_axis(state.gaussians[parents], self._schedule.child_opacity)
        state.write(torch.arange(state.count, state.count + len(parents), device=parents.device), second)
        state.count += len(parents)  # only now, so that running out of memory leaves no half-written row
        state.write(parents, first)


def split_along_longest_axis(parents: Gaussians, opacity: float) -> tuple[Gaussians, Gaussians]:
    longest = torch.nn.functional.one_hot(parents.log_scales.argmax(dim=1), 3).bool()
    offsets = (matrix_from_quaternion(parents.rotations) * (parents.scales * longest)[:, None, :]).sum(dim=2)
    child = replace(
        parents,
        log_scales=parents.log_scales + torch.where(longest, math.log(_CHILD_LENGTH), math.log(_CHILD_WIDTH)),
        opacity_logits=(opacity * parents.opacities).logit(eps=1e-6),
    )
    return (
        replace(child, means=parents.means + _CHILD_OFFSET * offsets),
        replace(child, means=parents.means - _CHILD_OFFSET * offsets),
    )
