"""Each step leaves out a share of the Gaussians and strengthens the rest, as in DropGaussian (Park et al. 2025).

No pixel can then rest on a few that cancel each other's errors only from where the photos were taken.
"""

import math

import torch

from mottle.training.feature import Feature
from mottle.training.pipeline.context import StepContext

_DROPOUT = 0.7  # over the square root of the number of photos
_SPARED, _LEAST_SHARE = 0.1, 0.05  # an ordinary capture needs so much less, and none below that
_MOST_SHARE = 0.25


def share_for_few_photos(photos: int) -> float:
    """One photo needs none, since its geometry is not trained."""
    return _DROPOUT / math.sqrt(photos) if photos > 1 else 0.0


def share_for_overlap(views_per_point: float) -> float:
    """It is zero if over 21 photos see a typical point."""
    share = _DROPOUT / math.sqrt(max(views_per_point, 1)) - _SPARED
    return min(share, _MOST_SHARE) if share >= _LEAST_SHARE else 0.0


def dropout_feature(share: float) -> Feature:
    def drop(step: StepContext) -> None:
        draws = torch.rand(step.factor_count, generator=step.generator, device=step.view.device)
        step.opacity_factors = (draws >= share) / (1 - share)

    return Feature("dropout", before=drop)
