"""Predicts how long a training takes: from a model at first, and from its own steps once there are some."""

from typing import NamedTuple

import numpy as np
import torch

_MEASURED_SHARE = (
    0.3  # of the steps. By then the features that wait for a probe are on, and growth is well under way
)
_LONGEST_WAIT, _FEWEST_PACES = 60.0, 3
_STALL = 3  # times the median pace. A longer delay, such as a compilation, is not expected again
_GROWN_SHARE = 0.75  # of the way from the present count to the budget, on average over the steps to come


class StepCost(NamedTuple):
    """Seconds for one step."""

    fixed: float
    per_gaussian: float

    def at(self, gaussians: float) -> float:
        return self.fixed + self.per_gaussian * gaussians


def step_cost(pixels: float, device: torch.device, has_hooks: bool) -> StepCost:
    """Good to about a factor of two: times of an H200 and of one server core, scaled by cores.

    On a GPU a small picture costs nearly as much as a large one, since the fullest tile sets the time.
    """
    factor = 2 if has_hooks else 1
    if device.type == "cuda":
        slowdown = 132 / torch.cuda.get_device_properties(device).multi_processor_count
        return StepCost(factor * (0.5e-3 + slowdown * 0.3e-9 * pixels), factor * slowdown * 0.35e-9)
    cores = torch.get_num_threads() ** 0.8
    return StepCost(factor * (2e-3 + 285e-9 * pixels / cores), factor * 220e-9 / cores)


class Forecast:
    """Carries the pace of the latest steps forward. They show what the machine, the features and the splats cost."""

    def __init__(self, cost: StepCost, first_step: int, count: int, steps: float, budget: int) -> None:
        """`steps` remain after `first_step`, and take the device's `count` of Gaussians to about `budget`."""
        self._cost, self._first_step, self._steps, self._budget = cost, first_step, steps, budget
        self._reports: list[tuple[int, int, float]] = []
        self._count = count

    def add(self, step: int, count: int, seconds: float) -> None:
        """A report. The time until the first is left out, since kernels are compiled and loaded in it."""
        if not self._reports or step > self._reports[-1][0]:
            self._reports.append((step, count, seconds))

    @property
    def is_final(self) -> bool:
        """Whether the steps so far are like those to come."""
        return len(self._reports) > _FEWEST_PACES and self._taken >= _MEASURED_SHARE * self._steps

    @property
    def is_settled(self) -> bool:
        """Whether it is final, or has kept the user waiting for long enough."""
        if len(self._reports) <= _FEWEST_PACES:
            return False
        return self.is_final or self._reports[-1][2] - self._reports[0][2] >= _LONGEST_WAIT

    @property
    def _taken(self) -> int:
        return self._reports[-1][0] - self._first_step if self._reports else 0

    def seconds_left(self) -> float:
        left, count = (
            max(self._steps - self._taken, 0),
            self._reports[-1][1] if self._reports else self._count,
        )
        coming = self._cost.at(count + _GROWN_SHARE * max(self._budget - count, 0))
        if len(self._reports) < 2:
            return left * coming
        steps, counts, seconds = np.array(self._reports[-max(len(self._reports) // 2, _FEWEST_PACES) - 1 :]).T
        paces, weights = np.diff(seconds) / np.diff(steps), np.diff(steps)
        pace = np.average(paces.clip(max=_STALL * np.median(paces)), weights=weights)
        return float(left * pace * coming / self._cost.at(counts.mean()))
