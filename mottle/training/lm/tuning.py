"""The numbers that steer Levenberg-Marquardt."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from mottle.training.settings import TrainSettings


class Reach(NamedTuple):
    """How far a value may move in one solution. Beyond it the picture is no longer linear in the value."""

    means: float  # in the Gaussian's mean standard deviation
    scales: float
    rotations: float  # in the quaternion's length
    opacities: float
    base_color: float
    harmonics: float
    brightness: float = math.inf  # a further limit on both of those, in the Gaussian's own base colour


@dataclass(frozen=True)
class Tuning:
    cg_iterations: int = 8
    reach: Reach = Reach(0.6, 0.3, 0.2, 1.0, 0.3, 0.015)
    first_damping: float = 3e-2
    least_damping: float = 1e-2
    most_damping: float = 1e4
    searched_share: float = 0.15  # of the views, for the line search
    fewest_searched: int = 8
    cache_bytes: int = 2**30
    pixel_share: float = 1.0

    def searched(self, views: int) -> int:
        return min(max(round(self.searched_share * views), self.fewest_searched), views)

    def passes(self, views: int) -> int:
        """Over a view, in one iteration: to linearise, to solve, to search and to check."""
        return views + self.cg_iterations * views + 3 * self.searched(views) + views


def tuning_for(settings: TrainSettings, views: int) -> Tuning:
    tuning = Tuning(cache_bytes=int(settings.lm_memory * 2**30), pixel_share=settings.lm_pixels)
    if settings.lm_only != "colors":
        return tuning
    # The picture is linear in a colour until it is clamped at zero, which a solution must not count on passing.
    # What else limits the harmonics is that they would overfit a few photos.
    reach = tuning.reach._replace(base_color=10.0, harmonics=0.0025 * views, brightness=0.7)
    return replace(tuning, reach=reach, first_damping=1e-3, least_damping=3e-4)
