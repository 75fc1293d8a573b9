"""Where a page opens on a scene."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import normalize

from mottle.scene.camera import Camera
from mottle.scene.framing import SAMPLE_SIZE, Frame, cut_out
from mottle.scene.gaussians import Gaussians
from mottle.scene.levelling import within
from mottle.scene.similarity import as_float64
from mottle.scene.sky import without_sky

FIELD_OF_VIEW = 50.0  # degrees, where there is no camera to take it from
MARGIN = 1.15  # for the Gaussians' own size, and for the faint ones outside the subject's ball


class FirstView(NamedTuple):
    position: Tensor  # [3] float64, in the world
    target: Tensor  # [3] that it looks at, and orbits around
    fov_degrees: float  # vertical
    aspect: float  # a window with less width for its height needs a wider field of view to show as much


def first_view(gaussians: Gaussians, cameras: Sequence[Camera], frame: Frame) -> FirstView:
    """A scene looks best from where it was photographed, so the first camera's view, if that frames it.

    Otherwise all of the subject is shown, from that camera's side. `frame` is `estimate_frame`'s.
    """
    ball = cut_out(gaussians)
    center, radius = ball or (frame.center, frame.radius)
    backward = 0.35 * frame.up - frame.forward
    if cameras:
        camera = cameras[0]
        position, forward = as_float64(camera.position), as_float64(camera.camera_from_world[2, :3])
        if within(-forward, frame.up, 20):  # an orbit has no heading straight above its centre
            backward = 1.5 * frame.up - frame.forward
        elif ball is None or _shows_well(camera, gaussians, center, radius):
            target = position + forward * ((frame.center - position) @ forward).clamp_min(frame.radius / 4)
            fov = math.degrees(2 * math.atan(camera.height / 2 / camera.fy))
            return FirstView(position, target, fov, camera.width / camera.fx * camera.fy / camera.height)
        elif not within(center - position, -frame.up, 20):
            backward = position - center
    distance = MARGIN * radius / math.sin(math.radians(FIELD_OF_VIEW / 2))
    return FirstView(center + distance * normalize(backward, dim=0), center, FIELD_OF_VIEW, 1.0)


def _shows_well(camera: Camera, gaussians: Gaussians, center: Tensor, radius: float) -> bool:
    """For a scene within that ball: an object must be whole, large and central, and a room must be in sight."""
    sample = without_sky(gaussians[:: len(gaussians) // SAMPLE_SIZE + 1])
    pose = as_float64(camera.relative_to(gaussians.origin).camera_from_world)
    x, y, z = (as_float64(sample.centres()) @ pose[:3, :3].T + pose[:3, 3]).T
    u, v = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
    seen = (z > 0) & (u >= 0) & (u <= camera.width) & (v >= 0) & (v <= camera.height)
    weights = as_float64(sample.opacities).nan_to_num()
    share = float(weights[seen].sum() / weights.sum())

    offset = center - as_float64(camera.position)
    if offset.norm() < radius:
        return share > 0.05
    depth = float(offset @ pose[2, :3])
    off_axis = float((offset - depth * pose[2, :3]).norm())
    half_side = depth * min(camera.width / camera.fx, camera.height / camera.fy) / 2
    return share > 0.95 and off_axis < radius / 3 and radius > half_side / 2
