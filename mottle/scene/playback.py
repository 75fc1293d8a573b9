"""Which time each frame of a playback shows, and which Gaussians a device needs for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.scene.hierarchy import Hierarchy
from mottle.scene.motion import REACH, Clip

if TYPE_CHECKING:
    from mottle.scene.paths import CameraPath

MAX_FRAMES = 1_000_000  # of a video or a sequence of files

Player = Callable[[float], Gaussians]


@dataclass(frozen=True)
class TimeWindow:
    """A clip from one time to a later one. As in a video, its last frame lasts as long as any other."""

    clip: Clip
    start: float = 0.0
    end: float = 1.0

    @property
    def frames(self) -> float:
        return (self.end - self.start) * (self.clip.frames - 1) + 1

    @property
    def seconds(self) -> float:
        return self.frames * self.clip.seconds / self.clip.frames

    def seconds_at(self, time: float) -> float:
        """How long it plays until `time` shows."""
        return (time - self.start) / self.clip.interval / self.frames * self.seconds

    def after(self, seconds: float) -> float:
        """The time that shows after playing in a loop for so long."""
        # Rounded, so that a whole number of loops ends on the first frame and not just short of it.
        frame = round(seconds / self.seconds % 1, 9) % 1 * self.frames
        return min(self.start + frame * self.clip.interval, self.end)

    def spread(self, count: int) -> list[float]:
        """`count` times at equal intervals, from the start to the end."""
        return np.linspace(self.start, self.end, count).tolist()


def key_frame_times(path: "CameraPath", shares: np.ndarray) -> list[float] | None:
    """The times at `shares` of the way, if every key frame has one. Between two equal ones, time stands still."""
    times = [camera.time for camera in path.key_frames if camera.time is not None]
    if len(times) < len(path.key_frames):
        return None
    from scipy.interpolate import PchipInterpolator  # it takes a second to load

    times += times[: path.loop]
    return PchipInterpolator(np.linspace(0, 1, len(times)), np.clip(times, 0, 1))(shares).clip(0, 1).tolist()


def lives(gaussians: Gaussians) -> tuple[Tensor, Tensor]:
    """[N] the times at which each Gaussian appears and has faded, within the clip. The second is earlier if never."""
    times, log_lifetimes, _, _ = gaussians.moves
    reach = REACH * log_lifetimes.exp()
    return (times - reach).clamp_min(0), (times + reach).clamp_max(1)


def most_at_once(gaussians: Gaussians) -> int:
    """The largest number of Gaussians that show at one time."""
    starts, ends = lives(gaussians)
    starts, ends = (each[starts <= ends].sort().values for each in (starts, ends))
    begun = torch.arange(1, len(starts) + 1, device=starts.device)
    return int((begun - torch.searchsorted(ends, starts)).max()) if len(starts) else 0


def kept_for(gaussians: Gaussians, device: torch.device, *, copy: bool = False) -> Gaussians:
    """Where a scene waits to be drawn on `device`: there if it is static, and else in host memory."""
    home = device if gaussians.motion is None else torch.device("cpu")
    return gaussians.map(lambda column: column.detach().to(home, copy=copy))


def player(gaussians: Gaussians, device: torch.device) -> Player:
    """For a time, the Gaussians to draw on `device`: the active segments, or all of a static scene."""
    if gaussians.motion is not None:
        return Hierarchy(gaussians, device).active
    whole = gaussians.to(device)
    return lambda _: whole
