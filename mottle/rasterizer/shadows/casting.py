"""Casts a scene's shadows: project_planar -> bin -> shadow, with the light as the camera."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.autograd import dense
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.rasterizer.shadows.reference import Shadow
from mottle.rasterizer.stages import Backend, Columns, Options, pack_view
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians

_FAR = 200.0  # radii at which a pinhole stands for a distant light; float32 still resolves a surface there
_OUTSIDE = 1.2  # radii from which one picture holds the whole ball


class Ball(NamedTuple):
    """What a light's picture must hold, relative to the scene's origin."""

    center: np.ndarray  # [3] float64
    radius: float

    @staticmethod
    def around(gaussians: Gaussians) -> "Ball":
        """All but a few strays. It turns with the scene."""
        means = gaussians.means.detach()[:: len(gaussians) // 1_000_000 + 1].double()
        center = means.mean(dim=0)
        distances = (means - center).norm(dim=1)
        radius = min(float(distances.max()), 1.5 * float(distances.quantile(0.995)))
        return Ball(center.cpu().numpy(), 1.03 * radius + 3 * float(gaussians.scales.detach().median()))

    def seen_along(self, direction: np.ndarray, size: int) -> Camera:
        """From a distant light that lies in the unit `direction` [3]."""
        return self.seen_from(self.center + _FAR * self.radius * direction, size)[0]

    def seen_from(self, position: np.ndarray, size: int) -> list[Camera]:
        """One picture, or from a light close to the ball or inside it, the six faces of a cube."""
        distance = float(np.linalg.norm(self.center - position))
        if distance > _OUTSIDE * self.radius:
            aims, slope = [(self.center - position) / distance], math.tan(math.asin(self.radius / distance))
        else:
            aims, slope = [*np.eye(3), *-np.eye(3)], 1.01
        return [_camera(position, aim, size / 2 / slope, size, 0.01 * self.radius) for aim in aims]

    def faced_from(self, position: np.ndarray, size: int) -> Camera:
        """Always one picture. From close by it spans 110 degrees, and misses what lies outside those."""
        distance = max(float(np.linalg.norm(self.center - position)), 1e-30)
        smaller = Ball(self.center, min(self.radius, 0.99 * distance / _OUTSIDE))
        return smaller.seen_from(position, size)[0]


def _camera(position: np.ndarray, forward: np.ndarray, focal: float, size: int, near: float) -> Camera:
    right = np.cross(forward, np.eye(3)[abs(forward).argmin()])
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3, :3] = right, np.cross(forward, right), forward
    pose[:3, 3] = -pose[:3, :3] @ position
    return Camera(torch.from_numpy(pose), focal, focal, size / 2, size / 2, size, size, near)


class ShadowCaster:
    """A static scene as an occluder. Its shadows have no gradient."""

    def __init__(self, gaussians: Gaussians, backend: Backend | None = None) -> None:
        columns = Columns.of(gaussians)._replace(sh=gaussians.sh[:, :0])
        self._columns = Columns._make(dense(column.detach()) for column in columns)
        self._backend = backend or backend_for(gaussians.device)

    def cast(self, light: Camera, points: Tensor) -> Shadow:
        """As `reference.shadow`."""
        view = pack_view(light).to(points.device, non_blocking=points.is_cuda)
        return self.cast_packed(view, light.width, light.height, points)[0]

    def cast_packed(
        self, view: Tensor, width: int, height: int, points: Tensor, capacity: int | None = None
    ) -> tuple[Shadow, Tensor | None]:
        """With a `capacity` it never waits for a GPU, and also gives the pairs that it needs, as `bin_within` does."""
        backend, points = self._backend, points.detach().contiguous()
        splats, table = backend.project_planar(self._columns, view, Options(0))
        if capacity is None:
            tiles, pairs = backend.bin(splats, width, height), None
        else:
            tiles, pairs = backend.bin_within(splats, width, height, capacity)
        if isinstance(backend, CudaBackend):
            from mottle.rasterizer.shadows import cuda

            return cuda.shadow(backend.launcher, table, tiles, view, points), pairs
        from mottle.rasterizer.shadows import cpu

        return cpu.shadow(table, tiles, view, points), pairs
