"""How the views of a moving capture fall into instants, and into stations: places where a camera stands."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from mottle.scene.camera import Camera

FEWEST_CAMERAS = 3  # at one instant, to triangulate


class RigLayout:
    def __init__(self, cameras: Sequence[Camera]) -> None:
        self.view_times = np.array([camera.time or 0.0 for camera in cameras])
        self.instants = sorted(_groups(self.view_times.tolist()), key=lambda views: self.view_times[views[0]])
        self.times = self.view_times[[views[0] for views in self.instants]]
        self.stations = _groups(map(_stance, cameras))  # a camera that moves has a new one in every frame
        self.station_of = np.zeros(len(cameras), int)
        for station, views in enumerate(self.stations):
            self.station_of[views] = station
        self.leaders = np.array([views[0] for views in self.stations])[self.station_of]


def is_rig(cameras: Sequence[Camera]) -> bool:
    """Whether a usual instant is seen from enough places. The parts of a 360 photo are all from one."""
    instants = _groups(camera.time for camera in cameras)
    places = [{tuple(cameras[view].position.numpy().round(6)) for view in views} for views in instants]
    return statistics.median_high(map(len, places)) >= FEWEST_CAMERAS


def _stance(camera: Camera) -> Hashable:
    pose = camera.camera_from_world.numpy().round(6) + 0.0
    return pose.tobytes(), camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height


def _groups(keys: Iterable[Hashable]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return list(groups.values())
