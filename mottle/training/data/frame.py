"""Where a capture lies and how large it is, from its cameras and points."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.scene.gaussians import Origin

_FAR_FROM_ORIGIN = 1_000  # extents; float32 steps there are 1e-4 of the extent, a fraction of a pixel


def choose_origin(cameras: Sequence[Camera], points: np.ndarray) -> Origin:
    """Zero, unless the capture lies so far out that float32 positions would lose detail."""
    middle = positions_of(cameras).median(dim=0).values
    if middle.norm() < _FAR_FROM_ORIGIN * scene_extent(cameras, torch.from_numpy(points)):
        return (0.0, 0.0, 0.0)
    x, y, z = middle.round().tolist()
    return x, y, z


def scene_extent(cameras: Sequence[Camera], points: Tensor) -> float:
    """The length that scales position rates: the cameras' spread, or their distance to the points.

    Quantiles keep a stray camera from setting it.
    """
    positions = positions_of(cameras)
    middle = positions.median(dim=0).values
    distances = (positions - middle).norm(dim=1)
    spread = 1.1 * float(distances.quantile(0.95).clamp_max(3 * distances.quantile(0.6)))
    distance = (
        float((points[:: len(points) // 100_000 + 1].cpu() - middle).norm(dim=1).median())
        if len(points)
        else 0.0
    )
    return max(spread, distance) or 1.0


def positions_of(cameras: Sequence[Camera]) -> Tensor:
    return torch.stack([camera.position for camera in cameras]).double()


def depths_in_frame(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[P] the depth of each of the `points` [P, 3], and [P] whether it is within the camera's field of view."""
    pose = camera.camera_from_world.numpy()
    x, y, z = (points @ pose[:3, :3].T + pose[:3, 3]).T
    return z, (abs(x) * camera.fx < z * camera.width / 2) & (abs(y) * camera.fy < z * camera.height / 2)


def typical_depth(cameras: Sequence[Camera]) -> float:
    """How far ahead of the cameras their axes meet."""
    positions = positions_of(cameras)
    distances = (positions - positions.median(dim=0).values).norm(dim=1)
    cameras = [
        camera
        for camera, distance in zip(cameras, distances, strict=True)
        if distance <= 10 * distances.quantile(0.6)
    ]
    positions = positions_of(cameras)
    forwards = torch.stack([camera.camera_from_world[2, :3] for camera in cameras]).double()
    across = torch.eye(3, dtype=torch.float64) - forwards[:, :, None] * forwards[:, None, :]
    focus = torch.linalg.pinv(across.mean(dim=0), rtol=1e-3) @ (across @ positions[..., None]).mean(dim=0)
    depth = float(((focus[:, 0] - positions) * forwards).sum(dim=1).median())
    spread = scene_extent(cameras, torch.empty(0, 3))
    return depth if depth > spread / 4 else 4 * spread  # the axes are parallel or point outward
