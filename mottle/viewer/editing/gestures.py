"""What a page reports of its pointer, its keys and its toolbar."""

import json
import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.scene.similarity import as_float64

MAX_POINTS = 4000  # of a stroke; a longer one is thinned
MAX_CHARACTERS = 2_000_000
_LEAST_POINTS = {"stroke": 1, "click": 1, "double-click": 1, "drag": 2, "drop": 2}


@dataclass(frozen=True, eq=False)
class Gesture:
    kind: str  # "action", or one of the pointer's: "stroke", "click", "double-click", "drag" and "drop"
    name: str  # of the action, or of the handle that is dragged
    camera: Camera  # in the world, with the pixels of `points`
    points: np.ndarray  # [P, 2]. A drag and its drop have two: where it began, and where it is
    combine: str | None = None  # as the keys that were held ask
    zoom: float = 1.0  # the camera's pixels to one of the page's

    @property
    def distance(self) -> float:
        """From its first point to its last, in the page's pixels."""
        return math.dist(self.points[0], self.points[-1]) / self.zoom

    def ray(self, index: int = -1) -> Tensor:
        """[3] the direction through a point, in the world, with a depth of 1."""
        camera, (u, v) = self.camera, self.points[index]
        local = as_float64([(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, 1.0])
        return local @ as_float64(camera.camera_from_world)[:3, :3]


def read_gesture(content: str, camera: Camera) -> Gesture | None:
    """From the page's JSON, which counts in its own pixels. None if that is no gesture."""
    try:
        fields = json.loads(content[:MAX_CHARACTERS])
        kind, name = fields["kind"], str(fields.get("name", ""))
        if kind == "action":
            return Gesture(kind, name, camera, np.zeros((0, 2)))
        points, (width, height) = np.array(fields["points"], float), map(float, fields["window"])
        usable = points.ndim == 2 and points.shape[1] == 2 and len(points) >= _LEAST_POINTS[kind]
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
    if not (usable and np.isfinite(points).all() and 1 <= width < math.inf and 1 <= height < math.inf):
        return None
    points = points[np.linspace(0, len(points) - 1, min(len(points), MAX_POINTS)).round().astype(int)]
    points = (points / (width, height)).clip(-4, 5) * (camera.width, camera.height)
    combine = fields.get("combine")
    return Gesture(
        kind, name, camera, points, combine if isinstance(combine, str) else None, camera.height / height
    )
