"""Initial points on the surfaces that a few photos show, found in those photos alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.training.data import frame
from mottle.training.data.photo_store import PhotoStore
from mottle.training.features.sparse_views import matching
from mottle.training.init import stereo
from mottle.training.init.stereo import Thumbnail

_SIDE = {"cuda": 512, "cpu": 256}  # pixels at which photos are matched
_SURVEY_SIDE, _SURVEY_PLANES = 64, 96  # of a first pass, which finds the range of depths
_WIDEST_BASELINE = 1.2  # over the nearest depth that it considers
_PLANES = (32, 192)  # fewest and most; between them, one for each pixel of shift
_FEWEST_CONFIRMED = 0.2  # share of the pixels; with less, the photos have too little in common


class Cloud(NamedTuple):
    points: Tensor  # [P, 3]
    colors: Tensor  # [P, 3]


class _Depths(NamedTuple):
    inverse_depth: Tensor  # [H, W]
    sure: Tensor  # [H, W] bool


def dense_points(cameras: Sequence[Camera], photos: PhotoStore, wanted: int, seed: int) -> Cloud | None:
    """At most `wanted`, on the photos' device. None if the photos cannot be matched."""
    partners = [matching.neighbours_of(cameras, view) for view in range(len(cameras))]
    if not all(partners):
        return None
    positions, device = frame.positions_of(cameras), photos.photo(0).color.device
    baselines = [(positions[others] - positions[view]).norm(dim=1) for view, others in enumerate(partners)]

    def thumbnails(side: int) -> list[Thumbnail]:
        return [Thumbnail.of(camera, photos.photo(view), side) for view, camera in enumerate(cameras)]

    shortest = float(torch.stack([each.min() for each in baselines]).median())
    nearest = max(_WIDEST_BASELINE / shortest, 2 / frame.typical_depth(cameras))
    planes = torch.linspace(nearest / _SURVEY_PLANES / 4, nearest, _SURVEY_PLANES, device=device)
    views = thumbnails(_SURVEY_SIDE)
    found = torch.cat([inverse_depth[sure] for inverse_depth, sure in _depths(views, partners, planes)])
    if len(found) <= _FEWEST_CONFIRMED * sum(int(view.solid.sum()) for view in views):
        return None
    low, high = found.quantile(found.new_tensor([0.02, 0.98])).tolist()
    margin = 0.3 * (high - low) + 2 * nearest / _SURVEY_PLANES
    low, high = max(low - margin, low / 3), high + margin

    views = thumbnails(_SIDE[device.type])
    shift = (high - low) * float(torch.cat(baselines).quantile(0.75)) * max(view.camera.fx for view in views)
    planes = torch.linspace(low, high, min(max(math.ceil(shift), _PLANES[0]), _PLANES[1]), device=device)
    generator, clouds = torch.Generator(device).manual_seed(seed), []
    for view, (inverse_depth, sure) in zip(views, _depths(views, partners, planes), strict=True):
        pixels = stereo.sample_pixels(view.solid, math.ceil(wanted / len(views)), generator)
        points = matching.points_of(view.camera, matching.filled(inverse_depth, sure))
        clouds.append(Cloud(points[pixels], view.looks[:3].flatten(1).T[pixels]))
    points, colors = map(torch.cat, zip(*clouds, strict=True))
    refuted = torch.stack([stereo.outside_silhouette(view, points) for view in views]).any(dim=0)
    kept = stereo.sample_pixels(~refuted, wanted, generator)
    return Cloud(points[kept], colors[kept]) if len(kept) else None


def _depths(views: Sequence[Thumbnail], partners: Sequence[list[int]], planes: Tensor) -> list[_Depths]:
    maps = [
        matching.match(view, [views[other] for other in others], planes)
        for view, others in zip(views, partners, strict=True)
    ]
    depths = []
    for view, inverse_depth, others in zip(views, maps, partners, strict=True):
        votes = [
            matching.confirmed(view.camera, inverse_depth, views[other].camera, maps[other])
            for other in others
        ]
        depths.append(_Depths(inverse_depth, torch.stack(votes).any(dim=0) & view.solid))
    return depths
