"""The orbit that `mottle render` flies when it is given no cameras."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.errors import InputError
from mottle.scene.camera import Camera, Vector
from mottle.scene.clearance import clearance
from mottle.scene.framing import Frame, cut_out
from mottle.scene.gaussians import Gaussians
from mottle.scene.paths import orbit, reframed, vertical_fov_degrees
from mottle.scene.rotations import matrix_from_quaternion
from mottle.scene.similarity import as_float64
from mottle.scene.sky import without_sky
from mottle.viewer.viewpoint import SOLID_OPACITY, viewing_frame

_SAMPLE_SIZE = 20_000
_TRIAL_VIEWS = 16
_STRAYS = 0.002  # the share of the Gaussians that may stay outside the picture
_SMALLEST = 0.7  # a subject that would fit at this share of the cameras' distance is approached
_FILL = 0.9  # of the picture's width or height, by a subject that had to be fitted into it


def orbit_of(
    gaussians: Gaussians,
    cameras: Sequence[Camera],
    up: Vector | None,
    count: int,
    size: tuple[int, int],
    *,
    distance: float | None = None,
    elevation: float | None = None,
) -> list[Camera]:
    """`orbit`, but a subject that has been cut out of its surroundings is shown whole, and fills the picture.

    `distance` multiplies the distance from the subject, and `elevation` is in degrees above level.
    """
    if distance is not None and not 0.01 <= distance <= 100:
        raise InputError(
            f"--distance {distance} multiplies the usual distance. Give 0.01 to 100, such as 1.5."
        )
    if elevation is not None and not -89 <= elevation <= 89:
        raise InputError(f"--elevation {elevation} is in degrees above level. Give -89 to 89, such as 20.")

    def around(frame: Frame, count: int, *, fitted: bool = False) -> list[Camera]:
        # What is fitted into a narrow picture is seen from farther off, and not through a wider lens.
        views = orbit(frame, cameras, count=count, width=max(size) if fitted else size[0], height=size[1])
        views = [reframed(view, *size) for view in views]
        return views if elevation is None else [_moved(view, frame, elevation=elevation) for view in views]

    frame, factor, fitted = viewing_frame(gaussians, cameras, up), 1.0, False
    points, ball = _solid_points(gaussians), cut_out(gaussians)
    if ball and len(points) and not _fills_the_photos(points, cameras):
        fitted = not _SMALLEST < _overflow(points, around(frame, _TRIAL_VIEWS), frame, 1.0) <= 1
    if ball and fitted:
        frame = replace(frame, center=ball[0], radius=min(frame.radius, ball[1]))
        factor = _overflow(points, around(frame, _TRIAL_VIEWS, fitted=True), frame, _FILL)
    factor *= distance or 1.0
    views = around(frame, count, fitted=fitted)
    views = views if factor == 1 else [_moved(view, frame, factor=factor) for view in views]
    near = clearance(frame, cameras) * float((views[0].position - frame.center).norm())
    return [replace(view, near=max(view.near, near)) for view in views]


def _moved(view: Camera, frame: Frame, *, factor: float = 1.0, elevation: float | None = None) -> Camera:
    offset = factor * (as_float64(view.position) - frame.center)
    if elevation is not None:
        level, angle = normalize(offset - (offset @ frame.up) * frame.up, dim=0), math.radians(elevation)
        offset = offset.norm() * (math.cos(angle) * level + math.sin(angle) * frame.up)
    position, fov = frame.center + offset, vertical_fov_degrees(view)
    moved = Camera.look_at(
        position, frame.center, up=frame.up, width=view.width, height=view.height, fov_degrees=fov
    )
    return replace(moved, near=view.near)


def _solid_points(gaussians: Gaussians) -> Tensor:
    """[S, 3] in the world: a point at the rim of each of some Gaussians."""
    sample = without_sky(gaussians[:: len(gaussians) // _SAMPLE_SIZE + 1])
    sample = sample[sample.finite_rows() & (sample.opacities > SOLID_OPACITY)]
    sample = sample.map(as_float64)
    signs = torch.randint(2, (len(sample), 3), generator=torch.Generator().manual_seed(0)) * 2 - 1
    corners = matrix_from_quaternion(sample.rotations) @ (signs * sample.scales)[..., None]
    return sample.centres() + corners[..., 0].nan_to_num() + as_float64(sample.origin)


def _seen_by(camera: Camera, points: Tensor) -> tuple[Tensor, Tensor]:
    """Offsets [S, 2] from the axis, which at the picture's edges equal the depths [S]; and those depths."""
    pose = as_float64(camera.camera_from_world)
    local = points @ pose[:3, :3].T + pose[:3, 3]
    return local[:, :2] * as_float64([2 * camera.fx / camera.width, 2 * camera.fy / camera.height]), local[
        :, 2
    ]


def _fills_the_photos(points: Tensor, cameras: Sequence[Camera]) -> bool:
    """Whether it reaches three edges of a typical photo, as a room, a facade or the ground does."""
    edges = []
    for camera in cameras[:: len(cameras) // _TRIAL_VIEWS + 1]:
        offsets, depths = _seen_by(camera, points)
        beyond = (torch.cat([offsets, -offsets], dim=1) > _FILL * depths[:, None]).double().mean(dim=0)
        edges.append(int((beyond > _STRAYS).sum()))
    return bool(edges) and sorted(edges)[len(edges) // 2] >= 3


def _overflow(points: Tensor, views: Sequence[Camera], frame: Frame, fill: float) -> float:
    """The factor on their distance at which all the views have the points within `fill` of the picture."""
    factors = []
    for view in views:
        offsets, depths = _seen_by(view, points)
        backward = (offsets.abs().amax(dim=1) / fill - depths).quantile(1 - _STRAYS)
        factors.append(1 + float(backward / (as_float64(view.position) - frame.center).norm()))
    return max(factors)
