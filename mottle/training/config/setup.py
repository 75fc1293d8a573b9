"""What is settled about a run before it has any Gaussians, and the usual way to its first ones."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mottle.datasets.capture import Capture, View
from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians, Origin
from mottle.training.config.limits import Limits
from mottle.training.data.kinds import Kind
from mottle.training.data.photo_store import PhotoStore
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.feature import Initial
from mottle.training.init import exposures
from mottle.training.init.points import Initializer, PointSettings
from mottle.training.settings import TrainSettings

# A schedule counts as long by both of these: steps for each photo, and steps over the square root of the photos.
_LONG_VISITS, _LONG_LENGTHS = (50, 100), (800, 1_100)
_FEW_VISITS, _FAST_GROWTH = (15, 30), (40, 80)  # steps a photo, and Gaussians a step
_ENOUGH_POINTS = 1_000  # for densification to reach every surface from


@dataclass(frozen=True, eq=False)
class Setup:
    capture: Capture
    views: list[View]  # those that are trained on
    cameras: list[Camera]  # theirs, relative to `origin`
    photos: PhotoStore
    origin: Origin
    kind: Kind
    settings: TrainSettings
    limits: Limits
    device: torch.device
    point_settings: PointSettings
    ranks: Ranks = ALONE
    resident: int | None = None  # if a static scene is paged, the most Gaussians on all ranks' devices

    @property
    def size(self) -> int:
        """The photos' longest side."""
        return max(max(camera.width, camera.height) for camera in self.cameras)

    @property
    def long_schedule(self) -> float:
        """From 0 to 1. Dense, opaque initial points and fast harmonics speed a short run up. They also fix false
        surfaces in place, which a long run would have had the time to mend, so this factor turns them down.
        """
        if self.capture.clip or self.settings.views:
            return 0.0
        visits = self.limits.steps / len(self.cameras)
        length = visits * len(self.cameras) ** 0.5
        return float(min(np.interp(visits, _LONG_VISITS, [0, 1]), np.interp(length, _LONG_LENGTHS, [0, 1])))

    @property
    def _hurry(self) -> float:
        """From 0 to 1. Stereo's false points stay as haze, so it is for a run with no time to find the surfaces."""
        if self.capture.clip or self.settings.views:
            return 1.0
        if len(self.capture.points) < _ENOUGH_POINTS:
            return 1.0
        steps = max(self.limits.steps, 1)
        visits, growth = steps / len(self.cameras), self.limits.max_gaussians / steps
        short = max(np.interp(visits, _FEW_VISITS, [1, 0]), np.interp(growth, _FAST_GROWTH, [0, 1]))
        return float(min(short, np.interp(visits, _LONG_VISITS, [1, 0])))

    @property
    def initializer(self) -> Initializer:
        return Initializer(self.capture, self.cameras, self.photos, self.origin, self.settings)

    def initialize(self, scene: Gaussians | None) -> Initial:
        """For a static scene, from the capture's points and stereo, or from a `scene` that exists."""
        if scene is None:
            crowded = self.resident and len(self.capture.points) > self.resident // self.ranks.size
            home = torch.device("cpu") if crowded else None
            point_settings = self.point_settings.paced(self.long_schedule, self._hurry)
            gaussians, landmarks = self.initializer.initial_gaussians(
                self.limits.max_gaussians, point_settings, home
            )
        elif scene.motion is not None:
            raise InputError(
                "The scene to start from moves, and this run is static. "
                "Freeze it first: mottle export SCENE frame.ply --time 0.5."
            )
        else:
            gaussians = self.initializer.adapt(scene)
            landmarks = gaussians.means
        return Initial(gaussians, landmarks, self.log_exposures(landmarks))

    def log_exposures(self, landmarks: Tensor) -> np.ndarray | None:
        # With no background, all the points lie on what moves, and its lit and shaded sides would pass for exposure.
        if self.settings.exposure == "off" or (self.capture.clip and self.photos.transparent):
            return None
        return exposures.uneven_log_exposures(self.cameras, self.photos.photo, landmarks)
