"""What the drag of a handle means in the world. All tensors are float64."""

from typing import Generic, TypeVar

import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.scene.rotations import matrix_from_quaternion
from mottle.scene.similarity import as_float64
from mottle.viewer.editing.gestures import Gesture
from mottle.viewer.editing.marks import circle

LEAST_SINE = 0.05  # an axis that points at the camera more nearly than this cannot be dragged along

Held = TypeVar("Held")


class Grip(Generic[Held]):
    """Remembers a thing as it was when a drag of it began, since each report is of the whole drag so far."""

    def __init__(self) -> None:
        self._grasped: tuple[object, Held] | None = None

    def held(self, drag: Gesture, now: Held) -> Held:
        start = drag.name, *drag.points[0]
        then = self._grasped[1] if self._grasped and self._grasped[0] == start else now
        self._grasped = None if drag.kind == "drop" else (start, then)
        return then


def shift(drag: Gesture, point: Tensor) -> Tensor:
    """[3] the move across the view that keeps `point` under the pointer."""
    pose = as_float64(drag.camera.camera_from_world)
    return (pose[2, :3] @ point + pose[2, 3]) * (drag.ray(-1) - drag.ray(0))


def slide(drag: Gesture, point: Tensor, direction: Tensor) -> float:
    """How far `point` goes along the unit vector `direction`, to stay nearest to the pointer."""
    offset, places = as_float64(drag.camera.position) - point, []
    for ray in (drag.ray(0), drag.ray(-1)):
        across = direction - ray * (ray @ direction) / (ray @ ray)
        if across.norm() < LEAST_SINE:
            return 0.0
        places.append(float(offset @ across / (across @ across)))
    return places[1] - places[0]


def turn(drag: Gesture, center: Tensor, axes: Tensor, axis: int, radius: float) -> Tensor:
    """`axes`, turned about one of them by as much as the pointer has pulled that ring along itself.

    The pull is measured on the screen, so that a ring that is seen edge-on can be turned too.
    """
    ring = circle(center, axes, axis, radius)
    pixels, depths = _on_screen(ring, drag.camera)
    start, end = as_float64(drag.points[[0, -1]])
    steps, middles = pixels.diff(dim=0), (pixels[1:] + pixels[:-1]) / 2
    gaps = ((middles - start).norm(dim=1) - steps.norm(dim=1) / 2).where(depths[1:] > 0, torch.inf)
    grasped = int(depths[1:].where(gaps <= gaps.min() + 2, torch.inf).argmin())  # the near side, if both
    if not (depths[grasped : grasped + 2] > 0).all():
        return axes
    pull = (end - start) @ steps[grasped] / steps[grasped].norm().clamp_min(1e-9)
    half = pull * depths[grasped] / drag.camera.fy / radius / 2
    return axes @ matrix_from_quaternion(torch.cat([half.cos()[None], half.sin() * axes[axis]])).T


def _on_screen(points: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    pose = as_float64(camera.camera_from_world)
    x, y, z = (points @ pose[:3, :3].T + pose[:3, 3]).T
    return torch.stack([camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy], dim=1), z
