"""A clip has thousands of views, most of them nearly alike. This says how many are needed, and which."""

import math
from collections.abc import Sequence

import numpy as np

from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians

VIEWS_PER_LIFETIME = 6
_BRIEF_SHARE = 0.1  # of the Gaussians are briefer than the lifetime that counts


def time_of(camera: Camera) -> float:
    return camera.time or 0.0


def views_needed(gaussians: Gaussians, least: int) -> int:
    """So many that even a brief Gaussian is seen from several sides."""
    if gaussians.motion is None:
        return least
    log_lifetimes = gaussians.moves.log_lifetimes[~gaussians.still_rows()]
    if len(log_lifetimes) == 0:
        return least
    brief = log_lifetimes.kthvalue(1 + int(_BRIEF_SHARE * len(log_lifetimes))).values.exp()
    return max(least, math.ceil(VIEWS_PER_LIFETIME / max(float(brief), gaussians.clip.interval)))


def spread(cameras: Sequence[Camera], count: int) -> list[int]:
    """At most `count` views in order of time: one at random from each of so many equal runs."""
    order = np.argsort([time_of(camera) for camera in cameras], kind="stable")
    random = np.random.default_rng(0)
    return [int(random.choice(run)) for run in np.array_split(order, min(count, len(order)))]


def presence(gaussians: Gaussians) -> float:
    """The share of the clip in which the median Gaussian that moves is there to be trained."""
    log_lifetimes = gaussians.moves.log_lifetimes[~gaussians.still_rows()]
    if len(log_lifetimes) == 0:
        return 1.0
    return min(
        max(math.sqrt(2 * math.pi) * float(log_lifetimes.median().exp()), gaussians.clip.interval), 1.0
    )
