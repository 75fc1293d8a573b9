"""The spatial-temporal variation score of 4DGS-1K (Yuan et al. 2025), and the plain sum that it refines."""

import torch
from torch import Tensor

from mottle.compression.importance import ViewSet, blend_weights
from mottle.compression.sampling import time_of
from mottle.scene.gaussians import Gaussians

VOLUME_POWER = 0.1
_FULL_VOLUME = 0.9  # the share of the Gaussians that are smaller than one that counts in full


def summed_weights(gaussians: Gaussians, view_set: ViewSet) -> Tensor:
    """[N] the spatial score: how many pixels' worth each Gaussian paints in all views together."""
    sums = torch.zeros_like(gaussians.opacity_logits)
    for rows, weights in blend_weights(gaussians, view_set):
        sums[rows] += weights
    return sums


def variation_scores(gaussians: Gaussians, view_set: ViewSet) -> Tensor:
    """[N] the sum over the views of the spatial score times the steadiness, all times a share for the volume."""
    sums, (times, log_lifetimes, _, _) = torch.zeros_like(gaussians.opacity_logits), gaussians.moves
    seconds = gaussians.clip.seconds
    for camera, (rows, weights) in zip(view_set.cameras, blend_weights(gaussians, view_set), strict=True):
        aways, lifetimes = time_of(camera) - times[rows], log_lifetimes[rows].exp()
        sums[rows] += weights * steadiness(seconds * aways, seconds * lifetimes)
    return sums * volume_shares(gaussians)


def steadiness(aways: Tensor, lifetimes: Tensor) -> Tensor:
    """From 1 where the factor on opacity bends sharply in time, to 2 where it does not bend. Both are in seconds."""
    squares = (aways / lifetimes).square()
    bends = ((squares - 1) * (-squares / 2).exp() / lifetimes.square()).nan_to_num(0)
    return 1 / (0.5 * bends.abs().tanh() + 0.5)


def volume_shares(gaussians: Gaussians) -> Tensor:
    """[N] up to 1, by the volume in space and time. No life is longer than the clip."""
    logs = gaussians.log_scales.sum(dim=1) + gaussians.moves.log_lifetimes.clamp_max(0)
    full = logs.kthvalue(1 + int(_FULL_VOLUME * (len(logs) - 1))).values
    return (VOLUME_POWER * (logs - full).clamp_max(0)).exp()
