"""The cameras of a video, each with its time if the scene moves."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.scene.paths import CameraPath
from mottle.scene.playback import MAX_FRAMES, TimeWindow, key_frame_times

ORBIT_SECONDS = 6

NamedCameras = dict[str, Camera]  # by the name of the picture


@dataclass(frozen=True)
class Film:
    window: TimeWindow | None  # what plays; None for a static scene
    fps: float
    frames: int | None = None  # in place of a duration; the time window then plays once
    time: float | None = None  # at which the scene is frozen
    speed: float = 1.0

    def orbit(self, around: Callable[[int], list[Camera]]) -> NamedCameras:
        """`around` makes so many cameras. A short clip repeats a whole number of times, so the video loops."""
        seconds: float = ORBIT_SECONDS
        if self.window is not None and self.time is None:
            seconds = self._once * max(1, round(ORBIT_SECONDS / self._once))
        return self._numbered(around(self._count(seconds)))

    def along(self, path: CameraPath) -> NamedCameras:
        """At the times of its key frames, if it has them and no other time window or speed is asked for."""
        count, times = self._count(path.seconds), None
        shares = np.linspace(0, 1, count, endpoint=not path.loop)
        if self.window is not None and (self.window.start, self.window.end, self.speed) == (0, 1, 1):
            times = key_frame_times(path, shares)
        keys = [camera.near for camera in (*path.key_frames, *path.key_frames[: path.loop])]
        nears = np.interp(shares, np.linspace(0, 1, len(keys)), keys).tolist()
        cameras = [replace(camera, near=near) for camera, near in zip(path.at(shares), nears, strict=True)]
        return self._numbered(cameras, times)

    def fixed(self, camera: Camera) -> NamedCameras:
        return self._numbered([camera] * self._count(self._once))

    def of_photos(self, cameras: NamedCameras, *, in_order: bool) -> NamedCameras:
        """Each at its own time, if that is in the time window. `in_order` sorts each folder's by time."""
        if self.window is None:
            return cameras
        start, end = self.window.start, self.window.end
        names = list(cameras)
        if in_order:
            names.sort(key=lambda name: (posixpath.dirname(name), cameras[name].time or 0.0))
        if self.time is not None:
            return {name: replace(cameras[name], time=self.time) for name in names}
        timed = {
            name: cameras[name] if cameras[name].time is not None else replace(cameras[name], time=start)
            for name in names
        }
        if named := {name: each for name, each in timed.items() if start <= (each.time or 0.0) <= end}:
            return named
        raise InputError(f"None of these photos was taken between times {start:g} and {end:g}. Widen --span.")

    @property
    def _once(self) -> float:
        """The seconds that the time window takes."""
        return 0.0 if self.window is None else self.window.seconds / self.speed

    def _count(self, seconds: float) -> int:
        return self.frames or min(max(1, round(seconds * self.fps)), MAX_FRAMES)

    def _numbered(self, cameras: list[Camera], times: Sequence[float] | None = None) -> NamedCameras:
        count, window = len(cameras), self.window
        if window is not None:
            if self.time is not None:
                times = [self.time] * count
            elif times is None and self.frames:
                times = window.spread(count)
            elif times is None:
                times = [window.after(number / self.fps * self.speed) for number in range(count)]
            cameras = [replace(camera, time=time) for camera, time in zip(cameras, times, strict=True)]
        return {f"{number:0{max(4, len(str(count)))}}": camera for number, camera in enumerate(cameras)}
