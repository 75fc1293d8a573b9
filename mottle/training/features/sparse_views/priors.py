"""Depth maps of unknown unit and offset, such as a network's, made to agree with what is known of a scene."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

FAR_OVER_NEAR = 10.0  # of one photo, whose inverse depth has no known offset
_FEWEST_ANCHORS, _MOST_ANCHORS = 10, 20_000
_ROUNDS, _HUBER = 12, 0.02  # of reweighting, and the relative error from which an anchor counts less
_FARTHEST = 0.02  # of the anchors' median inverse depth; a fitted offset may put the sky behind infinity
_MOST_MISMATCH = 2.0
_EDGE = 1.05  # between the depths of neighbouring pixels


def kind_of(maps: Sequence[Tensor], anchors: Sequence[Tensor]) -> str:
    """ "inverse" if the `maps` rise with the inverse depths in `anchors`, and else "scaled". NaN is unknown in both."""
    votes = 0.0
    for values, known in zip(maps, anchors, strict=True):
        both = values.isfinite() & known.isfinite()
        if both.any():
            values, known = values[both], known[both]
            votes += float(((values - values.median()) * (known - known.median())).sign().mean())
    return "inverse" if votes > 0 else "scaled"


def aligned(values: Tensor, kind: str, anchors: Tensor) -> Tensor | None:
    """[H, W] inverse depth from a map of that `kind`, fitted to the inverse depths in `anchors`. None if it cannot be.

    Absolute depths in the wrong unit are scaled too, so that `DepthMaps` has a true scene to refuse them by.
    """
    inverse = values if kind == "inverse" else 1 / values.where(values > 0, torch.nan)
    both = inverse.isfinite() & anchors.isfinite()
    if (count := int(both.sum())) < _FEWEST_ANCHORS:
        return inverse if kind == "absolute" else None
    x, y = (each[both][:: count // _MOST_ANCHORS + 1].double() for each in (inverse, anchors))
    if kind != "inverse":
        scale = float((y / x).median())
        return (
            inverse if kind == "absolute" and 1 / _MOST_MISMATCH < scale < _MOST_MISMATCH else scale * inverse
        )
    weights = torch.ones_like(x)
    for _ in range(_ROUNDS):
        mean_x, mean_y = ((weights * each).sum() / weights.sum() for each in (x, y))
        slope = (weights * (x - mean_x) * (y - mean_y)).sum() / (weights * (x - mean_x).square()).sum()
        weights = 1 / (slope * (x - mean_x) + mean_y - y).abs().clamp_min(_HUBER * y.median())
    if not 0 < slope < torch.inf:
        return None
    return (slope * (inverse.double() - mean_x) + mean_y).clamp_min(_FARTHEST * y.median()).float()


def unaligned(values: Tensor, kind: str) -> Tensor:
    """[H, W] inverse depth for a lone photo. Auto takes the bottom of the picture to be the nearer half."""
    if kind == "auto":
        rows = torch.arange(len(values), device=values.device, dtype=values.dtype)
        kind = kind_of([values], [rows[:, None].expand_as(values)])
    if kind != "inverse":
        return 1 / values.where(values > 0, torch.nan)
    known = values[values.isfinite()]
    known = known[:: len(known) // _MOST_ANCHORS + 1]
    low, high = known.quantile(known.new_tensor([0.01, 0.99])).tolist()
    share = ((values - low) / ((high - low) or 1)).clamp_min(0)
    return 1 / FAR_OVER_NEAR + share * (1 - 1 / FAR_OVER_NEAR)


def sharpened(inverse_depth: Tensor) -> Tensor:
    """A network blurs silhouettes, which would leave pixels in mid-air. Each moves to the side that it is closer to."""
    for _ in range(2):
        near, far = nearest_around(inverse_depth, 1), -nearest_around(-inverse_depth, 1)
        side = near.where(near - inverse_depth < inverse_depth - far, far)
        inverse_depth = side.where((near > _EDGE**2 * far) & inverse_depth.isfinite(), inverse_depth)
    return inverse_depth


def nearest_around(inverse_depth: Tensor, radius: int) -> Tensor:
    """[H, W] the largest known value within `radius` pixels."""
    known, side = inverse_depth.nan_to_num(-torch.inf)[None], 2 * radius + 1
    return max_pool2d(max_pool2d(known, (1, side), 1, (0, radius)), (side, 1), 1, (radius, 0))[0]
