"""First velocities, from the initial points of neighbouring frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # it loads a submodule on first use, which many runs are spared
import torch
from torch import Tensor

_NEIGHBOURS = 12
_ROUNDS = 5
_COLOR_WEIGHT = (
    12  # black and white count as this many of the initial points' spacings apart, in each channel
)
_FARTHEST = 25  # spacings from one frame to the next; beyond it a thing has come or gone


class TimedPoints(NamedTuple):
    time: float
    points: Tensor  # [P, 3] on the CPU
    colors: Tensor  # [P, 3]


def velocities(cloud: TimedPoints, others: Sequence[TimedPoints]) -> Tensor:
    """[P, 3] that carry the cloud onto the `others`, which are those just before and after it.

    Each point seeks the nearest of like colour, and then moves as its neighbours do. A few rounds of this
    follow a thing that moves by more than its own size.
    """
    points, others = cloud.points.numpy(), [other for other in others if len(other.points)]
    if len(points) <= _NEIGHBOURS or not others:
        return torch.zeros_like(cloud.points)
    gaps, _ = scipy.spatial.KDTree(points).query(points, [2])
    spacing = max(float(np.median(gaps)), 1e-12)

    def placed(positions: np.ndarray, colors: Tensor) -> np.ndarray:
        return np.c_[positions / spacing, _COLOR_WEIGHT * colors.numpy()]

    _, neighbours = scipy.spatial.KDTree(placed(points, cloud.colors)).query(
        placed(points, cloud.colors), _NEIGHBOURS
    )
    estimates = []
    for other in others:
        tree, shifts = scipy.spatial.KDTree(placed(other.points.numpy(), other.colors)), np.zeros_like(points)
        for _ in range(_ROUNDS):
            distances, nearest = tree.query(placed(points + shifts, cloud.colors))
            offsets = (other.points.numpy()[nearest] - points) * (distances < _FARTHEST)[:, None]
            shifts = offsets[neighbours].mean(axis=1)
        estimates.append(shifts / (other.time - cloud.time))
    return torch.from_numpy(np.mean(estimates, axis=0)).float()
