"""A rig's first Gaussians: still ones from its plates, and moving ones triangulated frame by frame."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import Basis, Clip
from mottle.training.data.photo_store import PhotoStore
from mottle.training.rig.layout import FEWEST_CAMERAS, Layout
from mottle.training.rig.plates import FEWEST_FRAMES, Plate, Shot, everything
from mottle.training.rig.triangulation import triangulate
from mottle.training.rig.velocities import Cloud, velocities

_FEWEST_POINTS = 400  # of one frame; with fewer to spare, frames are skipped
_MOST_POINTS = {"cuda": 20_000, "cpu": 2_000}


@dataclass(frozen=True)
class RigSowing:
    still_share: float = 0.2  # of the budget
    moving_share: float = 0.35
    lifetime: float = 1.0  # times the gap between seeded frames


class Footage:
    """A rig's photos, told apart into what stays and what changes."""

    def __init__(self, cameras: list[Camera], photos: PhotoStore, layout: Layout) -> None:
        self._cameras, self._photos, self._layout = cameras, photos, layout
        fixed = [views for views in layout.stations if len(views) >= FEWEST_FRAMES]
        self.fixed = len(fixed) >= FEWEST_CAMERAS
        if not self.fixed:  # then one instant stands in for the plates
            fixed = [[view] for view in max(layout.instants, key=len)]
        self.plates = {
            int(layout.station_of[views[0]]): Plate.of(cameras[views[0]], photos, views) for views in fixed
        }

    def clouds(
        self,
        per_frame: float,
        depths: tuple[float, float],
        log_gains: np.ndarray | None,
        generator: torch.Generator,
    ) -> Iterator[Cloud]:
        """Of what has changed, at evenly spread instants. They have `per_frame` points on average, at most."""
        stride = math.ceil(_FEWEST_POINTS / per_frame)
        count = min(round(stride * per_frame), _MOST_POINTS[generator.device.type])
        usable = [views for views in self._layout.instants if len(views) >= FEWEST_CAMERAS]
        for views in usable[min(stride, len(usable)) // 2 :: stride]:
            shots = [self._shot(view, log_gains) for view in views]
            points, colors = triangulate(shots, depths, count, generator)
            yield Cloud(float(self._layout.view_times[views[0]]), points.cpu(), colors.cpu())

    def _shot(self, view: int, log_gains: np.ndarray | None) -> Shot:
        plate = self.plates.get(int(self._layout.station_of[view])) if self.fixed else None
        shot = (plate.changes if plate else everything)(self._cameras[view], self._photos.photo(view))
        return shot if log_gains is None else shot.without_gains(log_gains[view])


def with_velocities(clouds: list[Cloud]) -> Iterator[tuple[Cloud, Tensor]]:
    for index, cloud in enumerate(clouds):
        yield cloud, velocities(cloud, [*clouds[max(index - 1, 0) : index], *clouds[index + 1 : index + 2]])


def standing(gaussians: Gaussians, basis: Basis, clip: Clip) -> Gaussians:
    """Static Gaussians as the still rows of a moving scene."""
    return replace(gaussians, motion=basis.still(gaussians.means), basis=basis, clip=clip)


def passing(still: Gaussians, time: float, lifetime: float, velocity: Tensor) -> Gaussians:
    """The same rows, set moving in place."""
    times, log_lifetimes, travel, _ = still.moves
    times.fill_(time), log_lifetimes.fill_(math.log(lifetime)), travel[:, 0].copy_(velocity)
    return still
