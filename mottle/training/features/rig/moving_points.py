"""A rig's first Gaussians: still ones from its background images, and moving ones triangulated frame by frame."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import Basis, Clip
from mottle.training.data.layout import FEWEST_CAMERAS, RigLayout
from mottle.training.data.photo_store import PhotoStore
from mottle.training.features.rig.backgrounds import FEWEST_FRAMES, BackgroundImage, MaskedPhoto, everything
from mottle.training.features.rig.triangulation import triangulate
from mottle.training.features.rig.velocities import TimedPoints, velocities

_FEWEST_POINTS = 400  # of one frame; with fewer to spare, frames are skipped
_MOST_POINTS = {"cuda": 20_000, "cpu": 2_000}


@dataclass(frozen=True)
class RigPointSettings:
    still_share: float = 0.2  # of the budget
    moving_share: float = 0.35
    lifetime: float = 1.0  # times the gap between frames with initial points


class RigPhotos:
    """A rig's photos, told apart into what stays and what changes."""

    def __init__(self, cameras: list[Camera], photos: PhotoStore, layout: RigLayout) -> None:
        self._cameras, self._photos, self._layout = cameras, photos, layout
        fixed = [views for views in layout.stations if len(views) >= FEWEST_FRAMES]
        self.fixed = len(fixed) >= FEWEST_CAMERAS
        if not self.fixed:  # then one instant stands in for the background images
            fixed = [[view] for view in max(layout.instants, key=len)]
        self.background_images = {
            int(layout.station_of[views[0]]): BackgroundImage.of(cameras[views[0]], photos, views)
            for views in fixed
        }

    def clouds(
        self,
        per_frame: float,
        depths: tuple[float, float],
        log_exposures: np.ndarray | None,
        generator: torch.Generator,
    ) -> Iterator[TimedPoints]:
        """Of what has changed, at evenly spread instants. They have `per_frame` points on average, at most."""
        stride = math.ceil(_FEWEST_POINTS / per_frame)
        count = min(round(stride * per_frame), _MOST_POINTS[generator.device.type])
        usable = [views for views in self._layout.instants if len(views) >= FEWEST_CAMERAS]
        for views in usable[min(stride, len(usable)) // 2 :: stride]:
            shots = [self._shot(view, log_exposures) for view in views]
            points, colors = triangulate(shots, depths, count, generator)
            yield TimedPoints(float(self._layout.view_times[views[0]]), points.cpu(), colors.cpu())

    def _shot(self, view: int, log_exposures: np.ndarray | None) -> MaskedPhoto:
        background_image = (
            self.background_images.get(int(self._layout.station_of[view])) if self.fixed else None
        )
        shot = (background_image.changes if background_image else everything)(
            self._cameras[view], self._photos.photo(view)
        )
        return shot if log_exposures is None else shot.without_exposure(log_exposures[view])


def with_velocities(clouds: list[TimedPoints]) -> Iterator[tuple[TimedPoints, Tensor]]:
    around = [
        [*clouds[max(index - 1, 0) : index], *clouds[index + 1 : index + 2]] for index in range(len(clouds))
    ]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        yield from zip(clouds, pool.map(velocities, clouds, around), strict=True)


def standing(gaussians: Gaussians, basis: Basis, clip: Clip) -> Gaussians:
    """Static Gaussians as the still rows of a moving scene."""
    return replace(gaussians, motion=basis.still(gaussians.means), basis=basis, clip=clip)


def passing(still: Gaussians, time: float, lifetime: float, velocity: Tensor) -> Gaussians:
    """The same rows, set moving in place."""
    times, log_lifetimes, travel, _ = still.moves
    times.fill_(time), log_lifetimes.fill_(math.log(lifetime)), travel[:, 0].copy_(velocity)
    return still
