"""The training recipe: learning rates and their decay, as a plan with one row per step."""

import math
from dataclasses import dataclass, replace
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


SHORT_STEPS, MIDDLE_STEPS, LONG_STEPS = 1_500, 6_000, 30_000
_VISITS_TO_SETTLE = 12  # that a view's gains need
_SETTLING_SHARE = 0.4  # of the run


@dataclass(frozen=True)
class Recipe:
    """A short run must move faster, so rates slide between three sets with the log of the step count."""

    short_rates: Rates = Rates(5e-4, 2.1e-2, 1.1e-2, 7.5e-2, 1.5e-2, 1.5e-3)
    middle_rates: Rates = Rates(2.4e-4, 1.5e-2, 6e-3, 6.3e-2, 3.3e-3, 1.3e-3)
    long_rates: Rates = Rates(1.0e-4, 5e-3, 1.5e-3, 2.5e-2, 1.5e-3, 2.5e-4)
    # Rates hold until the run's last part, and then fall in a straight line to a share of themselves.
    cooling: float = 0.35
    final_share: float = 0.1
    # Positions must settle to a fraction of a pixel, so their rate also decays, to this over the photos' size.
    settling_size: float = 32
    most_harmonics_rate: float = math.inf
    all_harmonics_by: float = 0.35  # share of the run
    opacity_penalty: float = 0.007
    scale_penalty: float = 0.002  # for scales measured in scene extents
    parts: int = 1  # that take turns, each with its share of the steps

    # Of motion, in the units that step.py gives. The last two are times the rates of positions and rotations.
    times_rate: float = 0.003
    lifetimes_rate: float = 0.01
    travel_share: float = 0.7
    turning_share: float = 0.4

    # The farthest that a view's correction can move in the whole run, in radians and in log gain.
    pose_travel: float = 0.06
    gain_travel: float = 5.0
    most_pose_rate: float = 3e-3
    most_gain_rate: float = 0.08
    final_correction_share: float = 0.05
    poses_from: float = 0.04  # share of the run; before it the scene is too vague to align with
    gains_first: bool = False  # they settle and then stay, and only then do harmonics begin

    def with_positions_at(self, share: float) -> "Recipe":
        short, middle, long = (each._replace(means=share * each.means) for each in self._rates)
        return replace(self, short_rates=short, middle_rates=middle, long_rates=long)

    @property
    def _rates(self) -> tuple[Rates, Rates, Rates]:
        return self.short_rates, self.middle_rates, self.long_rates

    def paced(self, patience: float) -> "Recipe":
        """With many steps for each photo, fast harmonics would learn the photos by heart."""
        return replace(self, most_harmonics_rate=3.5e-4 / patience) if patience else self

    def for_a_trained_scene(self) -> "Recipe":
        """Gentler on positions, and with all harmonics from the first step."""
        return replace(self.with_positions_at(0.25), all_harmonics_by=0.0)

    def correcting(self, *, exposure: bool, poses: bool, visits: float = 0) -> "Recipe":
        """Harmonics can imitate exposure, so they wait and move slowly while gains are being learned.

        The two still drift against each other. With enough `visits` to each view, they do not overlap at all.
        """
        short, middle = (each._replace(harmonics=each.harmonics / 3) for each in self._rates[:2])
        return replace(
            self,
            short_rates=short if exposure else self.short_rates,
            middle_rates=middle if exposure else self.middle_rates,
            gain_travel=self.gain_travel * exposure,
            pose_travel=self.pose_travel * poses,
            all_harmonics_by=self.all_harmonics_by * (1.7 if exposure else 1),
            gains_first=exposure
            and self.all_harmonics_by > 0
            and _SETTLING_SHARE * visits >= _VISITS_TO_SETTLE,
        )

    def plan(
        self, *, steps: int, views: int, size: int, sh_degree: int, extent: float, seed: int
    ) -> np.ndarray:
        """[steps] of PLAN_ROW. `size` is the views' longest side."""
        done = np.arange(steps) / max(steps, 1)
        length, lengths = (
            math.log(max(steps / self.parts, 1)),
            np.log([SHORT_STEPS, MIDDLE_STEPS, LONG_STEPS]),
        )
        taken = np.arange(1, steps + 1)
        unbiased = bias_correction(taken)

        plan = np.zeros(steps, PLAN_ROW)
        plan["view"] = view_order(steps, views, np.random.default_rng(seed))
        starts = [self.all_harmonics_by * degree / 3 for degree in (1, 2, 3)]
        if self.gains_first:
            starts = np.linspace(_SETTLING_SHARE, max(self.all_harmonics_by, _SETTLING_SHARE), 3).tolist()
        plan["sh_degree"] = sum(done >= start for start in starts[:sh_degree])
        cooled = np.interp(taken / max(steps, 1), [1 - self.cooling, 1], [1, self.final_share])
        for name, *rates in zip(Rates._fields, *self._rates, strict=True):
            shares = (np.interp(length, lengths, each) for each in np.eye(len(rates)))
            most = self.most_harmonics_rate if name == "harmonics" else math.inf
            plan[f"{name}_rate"] = min(math.prod(map(pow, rates, shares)), most) * cooled * unbiased
        plan["means_rate"] *= extent * min(self.settling_size / size, 0.2) ** done
        plan["times_rate"] = self.times_rate * cooled * unbiased
        plan["lifetimes_rate"] = self.lifetimes_rate * cooled * unbiased
        plan["travel_rate"] = self.travel_share * plan["means_rate"]
        plan["turning_rate"] = self.turning_share * plan["rotations_rate"]
        plan["opacity_penalty"] = self.opacity_penalty
        plan["scale_penalty"] = self.scale_penalty / extent

        pose_rates = self._correction_rates(done, views, self.pose_travel, self.most_pose_rate)
        plan["pose_rate"] = pose_rates * (done >= self.poses_from)
        gains_done = done / (_SETTLING_SHARE if self.gains_first else 1)
        plan["gain_rate"] = self._correction_rates(gains_done, views, self.gain_travel, self.most_gain_rate)
        # Against one colour, an empty pixel and a pixel of that colour look alike.
        plan["backdrop"] = np.random.default_rng([seed, 1]).random((steps, 3))
        return plan

    def _correction_rates(self, done: np.ndarray, views: int, travel: float, most: float) -> np.ndarray:
        """They decay until `done` is 1, and are zero from there."""
        decay = self.final_correction_share**done * (done < 1)
        visits = max(decay.sum() / views, 1e-9)  # weighted by the decay
        return decay * min(travel / visits, most)


def view_order(steps: int, views: int, random: np.random.Generator) -> np.ndarray:
    """[steps] in which each pass over the views has its own order."""
    return np.concatenate([random.permutation(views) for _ in range(steps // views + 1)])[:steps]


def bias_correction(taken: np.ndarray) -> np.ndarray:
    """Adam's factor on a rate, after so many steps."""
    return np.sqrt(1 - BETA2**taken) / (1 - BETA1**taken)
