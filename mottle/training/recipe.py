"""The training recipe: learning rates and their decay, as a plan with one row per step."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mottle.training.step import BETA1, BETA2, PLAN_ROW


class Rates(NamedTuple):
    means: float  # times the scene's extent
    scales: float
    rotations: float
    opacities: float
    base_color: float
    harmonics: float


_SHORT_STEPS, _LONG_STEPS = 1_500, 30_000


@dataclass(frozen=True)
class Recipe:
    """A short run must move faster, so rates slide between two sets with the log of the step count."""

    short_rates: Rates = Rates(4e-4, 1.5e-2, 6e-3, 5e-2, 1e-2, 1e-3)
    long_rates: Rates = Rates(1.0e-4, 5e-3, 1.5e-3, 2.5e-2, 2.5e-3, 2.5e-4)
    final_shares: Rates = Rates(0.01, 0.3, 0.3, 0.3, 0.3, 0.3)  # of each rate, reached by exponential decay
    all_harmonics_by: float = 0.15  # share of the run
    opacity_penalty: float = 0.002
    scale_penalty: float = 0.002  # for scales measured in scene extents

    def plan(self, *, steps: int, views: int, sh_degree: int, extent: float, seed: int) -> np.ndarray:
        """[steps] of PLAN_ROW. Each pass over the views has its own order."""
        random = np.random.default_rng(seed)
        done = np.arange(steps) / max(steps, 1)
        length = np.interp(math.log(max(steps, 1)), np.log([_SHORT_STEPS, _LONG_STEPS]), [0, 1])
        taken = np.arange(1, steps + 1)
        bias_correction = np.sqrt(1 - BETA2**taken) / (1 - BETA1**taken)

        plan = np.zeros(steps, PLAN_ROW)
        plan["view"] = np.concatenate([random.permutation(views) for _ in range(steps // views + 1)])[:steps]
        plan["sh_degree"] = np.minimum(sh_degree, done / self.all_harmonics_by * 3)
        for name, short, long, final in zip(
            Rates._fields, self.short_rates, self.long_rates, self.final_shares, strict=True
        ):
            plan[f"{name}_rate"] = short ** (1 - length) * long**length * final**done * bias_correction
        plan["means_rate"] *= extent
        plan["opacity_penalty"] = self.opacity_penalty
        plan["scale_penalty"] = self.scale_penalty / extent
        return plan
