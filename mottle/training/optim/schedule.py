"""The hyperparameters: learning rates and their decay, as a schedule with one row per step."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mottle.metrics.images import SSIM_WEIGHT
from mottle.training.config.overrides import LearningRates, LossWeights, chosen
from mottle.training.optim.moments import PER_GAUSSIAN
from mottle.training.problem import SCHEDULE_ROW


class PeakLearningRates(NamedTuple):
    means: float  # times the scene's extent
    scales: float
    rotations: float
    opacities: float
    base_color: float
    harmonics: float


SHORT_STEPS, MIDDLE_STEPS, LONG_STEPS = 1_500, 6_000, 30_000
_VISITS_TO_SETTLE = 12  # that a view's exposures need
_SETTLING_SHARE, LATE_SHARE = 0.4, 0.6  # of the run


@dataclass(frozen=True)
class Hyperparameters:
    """A short run must move faster, so rates slide between three sets with the log of the step count."""

    short_rates: PeakLearningRates = PeakLearningRates(5e-4, 2.1e-2, 1.1e-2, 7.5e-2, 1.5e-2, 1.5e-3)
    middle_rates: PeakLearningRates = PeakLearningRates(2.4e-4, 1.5e-2, 6e-3, 6.3e-2, 3.3e-3, 1.3e-3)
    long_rates: PeakLearningRates = PeakLearningRates(1.0e-4, 5e-3, 1.5e-3, 2.5e-2, 1.5e-3, 2.5e-4)
    # Rates hold until the run's last part, and then fall in a straight line to a share of themselves.
    decay_share: float = 0.35
    final_share: float = 0.1
    # Positions must settle to a fraction of a pixel, so their rate also decays, to this over the photos' size.
    settling_size: float = 32
    most_harmonics_rate: float = math.inf
    harmonics_factor: float = 1.0  # on their learning rate
    least_sh_degree: int = 0  # from the first step
    all_harmonics_by: float = 0.35  # share of the run
    opacity_penalty: float = 0.007
    scale_penalty: float = 0.002  # for scales measured in scene extents
    parts: int = 1  # that take turns, each with its share of the steps
    length_share: float = 1.0  # the rates are those of a run with this share of the steps
    ssim_weight: float = SSIM_WEIGHT

    # Of motion, in the units that step.py gives. The last two are times the rates of positions and rotations.
    times_lr: float = 0.003
    lifetimes_lr: float = 0.01
    translation_share: float = 0.7
    rotation_share: float = 0.4

    # The farthest that a view's correction can move in the whole run, in radians and in log exposure.
    pose_range: float = 0.06
    exposure_range: float = 5.0
    most_pose_rate: float = 3e-3
    most_exposure_rate: float = 0.08
    final_camera_share: float = 0.05
    poses_from: float = 0.04  # share of the run; before it the scene is too vague to align with
    exposure_first: bool = False  # they settle and then stay, and only then do harmonics begin
    late_color_factor: float = 1.0  # on the base colour's learning rate, from LATE_SHARE of such a run

    # What the user has set. It overrules all of the above.
    learning_rates: LearningRates = LearningRates()
    loss_weights: LossWeights = LossWeights()

    def with_positions_at(self, share: float) -> "Hyperparameters":
        short, middle, long = (each._replace(means=share * each.means) for each in self._rates)
        return replace(self, short_rates=short, middle_rates=middle, long_rates=long)

    @property
    def _rates(self) -> tuple[PeakLearningRates, PeakLearningRates, PeakLearningRates]:
        return self.short_rates, self.middle_rates, self.long_rates

    def paced(self, long_schedule: float) -> "Hyperparameters":
        """With many steps for each photo, fast harmonics would overfit the photos."""
        return replace(self, most_harmonics_rate=3.5e-4 / long_schedule) if long_schedule else self

    def for_a_trained_scene(self) -> "Hyperparameters":
        """Gentler on positions, and with all harmonics from the first step."""
        return replace(self.with_positions_at(0.25), all_harmonics_by=0.0)

    def correcting(self, *, exposure: bool, poses: bool, visits: float = 0) -> "Hyperparameters":
        """Harmonics can imitate exposure, so they wait and move slowly while exposures are being learned.

        The two still drift against each other. With enough `visits` to each view, they do not overlap at all.
        """
        short, middle = (each._replace(harmonics=each.harmonics / 3) for each in self._rates[:2])
        return replace(
            self,
            short_rates=short if exposure else self.short_rates,
            middle_rates=middle if exposure else self.middle_rates,
            exposure_range=self.exposure_range * exposure,
            pose_range=self.pose_range * poses,
            all_harmonics_by=self.all_harmonics_by * (1.7 if exposure else 1),
            exposure_first=exposure
            and self.all_harmonics_by > 0
            and _SETTLING_SHARE * visits >= _VISITS_TO_SETTLE,
        )

    def schedule(
        self, *, steps: int, views: int, size: int, sh_degree: int, extent: float, seed: int
    ) -> np.ndarray:
        """[steps] of SCHEDULE_ROW. `size` is the views' longest side."""
        done = np.arange(steps) / max(steps, 1)
        length, lengths = (
            math.log(max(self.length_share * steps / self.parts, 1)),
            np.log([SHORT_STEPS, MIDDLE_STEPS, LONG_STEPS]),
        )
        taken = np.arange(1, steps + 1)
        unbiased = PER_GAUSSIAN.bias_correction(taken)

        schedule = np.zeros(steps, SCHEDULE_ROW)
        schedule["view"] = view_order(steps, views, np.random.default_rng(seed))
        starts = [self.all_harmonics_by * degree / 3 for degree in (1, 2, 3)]
        if self.exposure_first:
            starts = np.linspace(_SETTLING_SHARE, max(self.all_harmonics_by, _SETTLING_SHARE), 3).tolist()
        schedule["sh_degree"] = np.maximum(
            sum(done >= start for start in starts[:sh_degree]), self.least_sh_degree
        )
        decayed = np.interp(taken / max(steps, 1), [1 - self.decay_share, 1], [1, self.final_share])
        for name, *rates in zip(PeakLearningRates._fields, *self._rates, strict=True):
            shares = (np.interp(length, lengths, each) for each in np.eye(len(rates)))
            peak = math.prod(map(pow, rates, shares))
            if name == "harmonics":
                peak = self.harmonics_factor * min(peak, self.most_harmonics_rate)
            schedule[f"{name}_lr"] = chosen(getattr(self.learning_rates, name), peak) * decayed * unbiased
        if self.exposure_first and self.learning_rates.base_color is None:
            schedule["base_color_lr"][done >= LATE_SHARE] *= self.late_color_factor
        schedule["means_lr"] *= extent * min(self.settling_size / size, 0.2) ** done
        schedule["times_lr"] = self.times_lr * decayed * unbiased
        schedule["lifetimes_lr"] = self.lifetimes_lr * decayed * unbiased
        schedule["translation_lr"] = self.translation_share * schedule["means_lr"]
        schedule["rotation_terms_lr"] = self.rotation_share * schedule["rotations_lr"]
        schedule["opacity_penalty"] = chosen(self.loss_weights.opacity, self.opacity_penalty)
        schedule["scale_penalty"] = chosen(self.loss_weights.scale, self.scale_penalty) / extent

        pose_rates = self._camera_learning_rates(done, views, self.pose_range, self.most_pose_rate)
        schedule["pose_lr"] = pose_rates * (done >= self.poses_from)
        exposure_done = done / (_SETTLING_SHARE if self.exposure_first else 1)
        schedule["exposure_lr"] = self._camera_learning_rates(
            exposure_done, views, self.exposure_range, self.most_exposure_rate
        )
        # Against one colour, an empty pixel and a pixel of that colour look alike.
        schedule["backdrop"] = np.random.default_rng([seed, 1]).random((steps, 3))
        return schedule

    def _camera_learning_rates(self, done: np.ndarray, views: int, travel: float, most: float) -> np.ndarray:
        """They decay until `done` is 1, and are zero from there."""
        decay = self.final_camera_share**done * (done < 1)
        visits = max(decay.sum() / views, 1e-9)  # weighted by the decay
        return decay * min(travel / visits, most)


def view_order(steps: int, views: int, random: np.random.Generator) -> np.ndarray:
    """[steps] in which each pass over the views has its own order."""
    return np.concatenate([random.permutation(views) for _ in range(steps // views + 1)])[:steps]
