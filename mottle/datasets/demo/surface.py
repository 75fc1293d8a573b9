"""The island's true surface, against which meshes are measured."""

from collections.abc import Iterable

import numpy as np

from mottle.datasets.demo.island import island
from mottle.datasets.demo.tracing import Tracer
from mottle.scene.camera import Camera


def visible_surface(cameras: Iterable[Camera], spacing: float) -> np.ndarray:
    """[P, 3] points that the cameras' rays hit: one in each cube of side `spacing`, so even in area."""
    tracer = Tracer(island())
    hits = (tracer.trace(camera) for camera in cameras)
    points = np.concatenate([each.surface[each.shape >= 0, :3] for each in hits])
    cubes = ((points - points.min(axis=0)) / spacing).astype(np.int64)
    keys = np.ravel_multi_index(tuple(cubes.T), cubes.max(axis=0) + 1)
    return points[np.unique(keys, return_index=True)[1]]
