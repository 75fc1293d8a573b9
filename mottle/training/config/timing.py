"""Predicts how long a training takes: from a model at first, and from its own steps once there are some."""

from statistics import median
from typing import NamedTuple

import torch

_MEASURED_SHARE, _MEASURED_SECONDS, _FEWEST_REPORTS = 0.1, 15.0, 3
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
    """Scales the model to the steps so far, which show what the machine, the features and the splats' sizes cost."""

    def __init__(self, cost: StepCost, first_step: int, count: int, steps: float, budget: int) -> None:
        """`steps` remain after `first_step`, and take the device's `count` of Gaussians to about `budget`."""
        self._cost, self._first_step, self._steps, self._budget = cost, first_step, steps, budget
        self._last: tuple[int, float] | None = None
        self._paces: list[float] = []  # true over modelled time, between reports
        self._count = count
        self._measured = 0.0

    def add(self, step: int, count: int, seconds: float) -> None:
        """A report. The time until the first is left out, since kernels are compiled and loaded in it."""
        if self._last and step > self._last[0]:
            modelled = (step - self._last[0]) * self._cost.at(self._count)
            self._paces.append((seconds - self._last[1]) / modelled)
            self._measured += modelled
        self._last, self._count = (step, seconds), count

    @property
    def is_settled(self) -> bool:
        if self._last is None or len(self._paces) < _FEWEST_REPORTS:
            return False
        is_long = self._measured * median(self._paces) >= _MEASURED_SECONDS
        return is_long or self._last[0] - self._first_step >= _MEASURED_SHARE * self._steps

    def seconds_left(self) -> float:
        left = self._steps - (self._last[0] - self._first_step if self._last else 0)
        count = self._count + _GROWN_SHARE * max(self._budget - self._count, 0)
        return max(left, 0) * self._cost.at(count) * median(self._paces[len(self._paces) // 3 :] or [1.0])
