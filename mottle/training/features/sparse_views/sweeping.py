"""The depth of each pixel of a few photos, by stereo between them. This chooses the planes and checks the result."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.training.data import frame
from mottle.training.data.photo_store import PhotoStore
from mottle.training.features.sparse_views import matching
from mottle.training.features.sparse_views.paths import MOST_PLANES
from mottle.training.init import stereo
from mottle.training.init.stereo import Thumbnail

SIDE = {"cuda": 512, "cpu": 256}  # pixels at which photos are matched
FEWEST_CONFIRMED = 0.2  # share of the pixels; with less, the photos have too little in common
_SURVEY_SIDE, _SURVEY_PLANES = 64, 96  # of a first pass, which finds the range of depths
_WIDEST_BASELINE = 1.2  # over the nearest depth that it considers
_PLANES = (32, MOST_PLANES)  # fewest and most; between them, one for each pixel of shift
_FEWEST_POINTS = 20  # in view, to take the place of the first pass


class Depths(NamedTuple):
    inverse_depth: Tensor  # [H, W]
    partner: Tensor  # [H, W] the nearest other photo that confirms it, or -1

    @property
    def sure(self) -> Tensor:
        return self.partner >= 0


def thumbnails(cameras: Sequence[Camera], photos: PhotoStore, side: int | None = None) -> list[Thumbnail]:
    """By default at the size for matching."""
    side = side or SIDE[photos.photo(0).color.device.type]
    return [Thumbnail.of(camera, photos.photo(view), side) for view, camera in enumerate(cameras)]


def stereo_depths(views: Sequence[Thumbnail], photos: PhotoStore, points: Tensor) -> list[Depths] | None:
    """None if the photos cannot be matched. The capture's `points` [P, 3], if it has any, give the range of depths."""
    cameras = [view.camera for view in views]
    partners = [matching.neighbours_of(cameras, view) for view in range(len(cameras))]
    seen = torch.cat(
        [1 / stereo.in_camera(each, points)[stereo.pixels_of(each, points)[1], 2] for each in cameras]
    )
    has_range = len(seen) >= _FEWEST_POINTS
    if not (any if has_range else all)(partners):
        return None
    positions = frame.positions_of(cameras)
    baselines = [(positions[others] - positions[view]).norm(dim=1) for view, others in enumerate(partners)]
    step = 0.0
    if not has_range:
        shortest = float(torch.stack([each.min() for each in baselines]).median())
        nearest = max(_WIDEST_BASELINE / shortest, 2 / frame.typical_depth(cameras))
        step, small = nearest / _SURVEY_PLANES, thumbnails(cameras, photos, _SURVEY_SIDE)
        planes = torch.linspace(step / 4, nearest, _SURVEY_PLANES, device=points.device)
        seen = torch.cat([each.inverse_depth[each.sure] for each in _depths(small, partners, planes)])
        if len(seen) <= FEWEST_CONFIRMED * sum(int(view.solid.sum()) for view in small):
            return None
    low, high = seen.quantile(seen.new_tensor([0.02, 0.98])).tolist()
    margin = max(0.3 * (high - low) + 2 * step, 0.05 * high)
    low, high = max(low - margin, low / 3), high + margin
    shift = (high - low) * float(torch.cat(baselines).quantile(0.75)) * max(each.fx for each in cameras)
    count = min(max(math.ceil(shift), _PLANES[0]), _PLANES[1])
    return _depths(views, partners, torch.linspace(low, high, count, device=points.device))


def _depths(views: Sequence[Thumbnail], partners: Sequence[list[int]], planes: Tensor) -> list[Depths]:
    maps = [
        matching.match(view, [views[other] for other in others], planes)
        if others
        else torch.full_like(view.looks[0], torch.nan)
        for view, others in zip(views, partners, strict=True)
    ]
    depths = []
    for view, inverse_depth, others in zip(views, maps, partners, strict=True):
        partner = torch.full_like(inverse_depth, -1, dtype=torch.int64)
        for other in reversed(others):
            agrees = matching.confirmed(view.camera, inverse_depth, views[other].camera, maps[other])
            partner.masked_fill_(agrees & view.solid, other)
        depths.append(Depths(inverse_depth, partner))
    return depths
