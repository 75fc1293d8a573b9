"""The first Gaussians of a few photos: a depth for each pixel from stereo, points and depth maps, lifted to discs."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.lifting import splats_from_depths
from mottle.training.config.setup import Setup
from mottle.training.features.depths import DepthMaps
from mottle.training.features.sparse_views import matching, priors, sweeping
from mottle.training.features.sparse_views.sweeping import Depths
from mottle.training.init import stereo
from mottle.training.init.filling import filled
from mottle.training.init.stereo import Thumbnail

_MOST_POINTS = 100_000
_FEWEST_IN_VIEW = 10  # points, to judge stereo by
# The share of the points in view that stereo must confirm. Between photos far apart it is sure of fewer pixels.
# Then a smaller share will do, if it confirms nearly all of the points at those.
_LEAST_AGREEMENT, _LEAST_IF_PRECISE, _PRECISE = 0.6, 0.2, 0.8
_TRUSTED = 0.1  # stereo refines a depth map where the two differ by less than this share
_SILHOUETTE = 1.15  # the ratio of depths from which something is taken to hide a background
_HIDDEN_WIDTH = 0.04  # of the longer side: how far that background is continued


class Geometry:
    """Each part is worked out when it is first needed, so a resumed run sweeps only if a loss needs matches."""

    def __init__(self, setup: Setup, maps: DepthMaps | None) -> None:
        self._setup, self._maps = setup, maps

    @cached_property
    def views(self) -> list[Thumbnail]:
        alone = len(self._setup.cameras) == 1  # nothing is matched, and all its pixels are lifted
        return sweeping.thumbnails(
            self._setup.cameras, self._setup.photos, self._setup.size if alone else None
        )

    @cached_property
    def points(self) -> Tensor:
        """[P, 3] some of the capture's own."""
        points = self._setup.capture.points
        points = points[:: len(points) // _MOST_POINTS + 1] - np.array(self._setup.origin)
        return torch.from_numpy(points).float().to(self._setup.device)

    @cached_property
    def stereo(self) -> list[Depths] | None:
        return sweeping.stereo_depths(self.views, self._setup.photos, self.points)

    def inverse_depths(self) -> list[Tensor]:
        """[H, W] for each of `views`. NaN is unknown."""
        maps = [
            self._maps.resampled(index, view.camera) if self._maps else None
            for index, view in enumerate(self.views)
        ]
        kind = self._setup.settings.depth_kind if self._maps is None else self._maps.stated_kind
        if len(maps) == 1 and maps[0] is not None:
            return [priors.sharpened(priors.unaligned(maps[0], kind))]
        anchors, results = map(list, zip(*map(self._measured, range(len(maps))), strict=True))
        given = [index for index, values in enumerate(maps) if values is not None]
        if kind == "auto":
            kind = priors.kind_of(
                [each for each in maps if each is not None], [anchors[index] for index in given]
            )
        for index, values in enumerate(maps):
            if values is not None and (prior := priors.aligned(values, kind, anchors[index])) is not None:
                prior = priors.sharpened(prior)
                prior = anchors[index].where((anchors[index] / prior - 1).abs() < _TRUSTED, prior)
                results[index] = prior.where(prior.isfinite(), results[index])
        return results

    def _measured(self, index: int) -> tuple[Tensor, Tensor]:
        """[H, W] the inverse depths that are sure, and those with the gaps filled.

        Stereo compares colours, and fails where the light changed. So the capture's points must bear it out.
        """
        view, found = self.views[index], self.stereo[index] if self.stereo else None
        pixels, inside = stereo.pixels_of(view.camera, self.points)
        x, y = pixels[inside].long().unbind(1)
        inverse = 1 / stereo.in_camera(view.camera, self.points)[inside, 2]
        nearest = inverse.new_zeros(view.solid.numel())
        nearest = nearest.scatter_reduce_(0, y * view.camera.width + x, inverse, "amax").view_as(view.solid)
        anchors = nearest.where(nearest > 0, torch.nan)
        if found:
            agreeing = (found.sure & ((found.inverse_depth / anchors - 1).abs() < _TRUSTED)).sum()
            precise = agreeing > _PRECISE * (found.sure & (nearest > 0)).sum()
            least = _LEAST_IF_PRECISE if precise else _LEAST_AGREEMENT
            if len(x) < _FEWEST_IN_VIEW or agreeing > least * (nearest > 0).sum():
                sure = found.inverse_depth.where(found.sure, torch.nan)
                return sure, matching.filled(found.inverse_depth, found.sure)
        return anchors, anchors

    def gaussians(self, most: int) -> Gaussians | None:
        """At most so many. None if over half of the photos' pixels have no depth, unless there is only one photo."""
        views = self.views
        depths = [
            (1 / each).where(view.solid, torch.nan)
            for view, each in zip(views, self.inverse_depths(), strict=True)
        ]
        known, solid = (
            sum(int(each.isfinite().sum()) for each in depths),
            sum(int(view.solid.sum()) for view in views),
        )
        if known <= (solid / 2 if len(views) > 1 else 0):
            return None
        scene = _within(most, lambda scale: _lifted(views, depths, scale))
        scene = scene[
            ~torch.stack([stereo.outside_silhouette(view, scene.means) for view in views]).any(dim=0)
        ]
        return scene if len(scene) else None


def _within(most: int, lift: Callable[[float], Gaussians]) -> Gaussians:
    """Lifted from pictures that are small enough. Leaving pixels out at random would make holes."""
    scale, scene = 1.0, lift(1.0)
    for _ in range(4):
        if len(scene) > most:
            scale *= 0.99 * math.sqrt(most / len(scene))
            scene = lift(scale)
    return scene[:most]


def _lifted(views: Sequence[Thumbnail], depths: Sequence[Tensor], scale: float) -> Gaussians:
    cameras, colors, shrunk = [], [], []
    for view, depth in zip(views, depths, strict=True):
        size = max(int(scale * view.camera.height), 1), max(int(scale * view.camera.width), 1)
        cameras.append(view.camera.resized(*size[::-1]))
        # A channel that is clamped at zero gets no gradient.
        colors.append(
            interpolate(view.looks[None, :3], size, mode="area")[0].permute(1, 2, 0).clamp_min(0.02)
        )
        shrunk.append(interpolate(depth[None, None], size, mode="nearest-exact")[0, 0])
    scene = splats_from_depths(cameras, colors, shrunk)
    return (
        concatenate([scene, hidden_background(cameras[0], colors[0], shrunk[0])])
        if len(views) == 1
        else scene
    )


def hidden_background(camera: Camera, color: Tensor, depth: Tensor) -> Gaussians:
    """What lies beside a silhouette, continued a little way behind it, so that a small move opens no hole.

    The pixels that touch the silhouette are not used, since they mix both colours.
    """
    inverse = 1 / depth
    touching, close = (priors.nearest_around(inverse, radius) > _SILHOUETTE * inverse for radius in (1, 3))
    jumps = priors.nearest_around(touching.float(), 2) > 0  # or it is only a steep slope
    beside = (close & ~touching & jumps).float()
    layers = torch.cat([color.permute(2, 0, 1), inverse.nan_to_num(0)[None]])
    spread = filled(layers * beside, beside)
    reach = math.ceil(_HIDDEN_WIDTH * max(depth.shape)) + 3
    hidden = (priors.nearest_around(beside, reach) > 0) & (inverse > math.sqrt(_SILHOUETTE) * spread[3])
    return splats_from_depths(
        [camera], [spread[:3].permute(1, 2, 0)], [(1 / spread[3]).where(hidden, torch.nan)]
    )
