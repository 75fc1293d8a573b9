"""Tells where a scene was photographed. Anywhere else, its Gaussians are guesses."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from mottle.rasterizer.rendering import render
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import as_float64

LEAST_PHOTOS = 2  # one gives a colour, but no depth to put it at
COARSEST = (
    4.0  # times the usual ground sample; a photo that is further off, as towards the horizon, does not count
)

# Training leaves large Gaussians far under the ground, which lie in every photo's field of view.
HIDDEN = 1.15  # times the depth of what a photo shows, beyond which it shows nothing

_DEPTH_SIZE = 96  # pixels each way
_MOST_GAUSSIANS = 2_000_000  # a sample of so many fills depth maps of that size
_CAMERAS_AT_ONCE = 8
_POINTS_AT_ONCE = 1 << 16
_SAMPLED_CAMERAS = 64


class Coverage:
    """Positions are in the world. It judges what hides what from small depth maps, and so only roughly."""

    def __init__(
        self, gaussians: Gaussians, cameras: Sequence[Camera], points: Tensor, device: torch.device
    ) -> None:
        """`points` [P, 3] are a sample of the scene's surfaces."""
        self._limits = _depth_limits(gaussians, cameras, device)
        self._origin = points.median(dim=0).values
        local = [camera.relative_to(self._origin.tolist()) for camera in cameras]
        self._positions = torch.stack([as_float64(camera.position) for camera in local]).float()
        self._matrices = torch.stack([_onto_unit_square(camera) for camera in local]).float()
        self._focals = torch.tensor([(camera.fx + camera.fy) / 2 for camera in cameras])
        self._reaches = torch.full_like(self._focals, torch.inf)
        self._needed = min(LEAST_PHOTOS, len(cameras))

        some = torch.arange(len(cameras))[:: len(cameras) // _SAMPLED_CAMERAS + 1]
        shown, depths = self._project(some, (points - self._origin).float())
        samples = (depths / self._focals[some, None]).where(shown, torch.nan).nanmedian(dim=1).values
        self.ground_sample = float(
            samples.nanmedian()
        )  # the length that a pixel usually covers; NaN if none shows any
        self._reaches = COARSEST * self.ground_sample * self._focals

    def __call__(self, points: Tensor, *, or_hide: bool = False) -> Tensor:
        """[P] whether enough photos show each, or with `or_hide` have it in their field of view.

        It is quickest for points that lie together.
        """
        parts = (points - self._origin).float().split(_POINTS_AT_ONCE)
        return (
            torch.cat([self._seen(part, or_hide) for part in parts]) if len(points) else points[:, 0].bool()
        )

    def _seen(self, points: Tensor, or_hide: bool) -> Tensor:
        counts, rows = torch.zeros(len(points), dtype=torch.int64), torch.arange(len(points))
        low, high = points.aminmax(dim=0)
        # A camera sees nothing of a box whose corners all lie beyond one of its edges.
        corners = torch.cartesian_prod(*torch.stack([low, high], dim=1))
        x, y, z = (self._matrices[..., :3] @ corners.T + self._matrices[..., 3:]).unbind(dim=1)
        beyond = torch.stack([x < 0, y < 0, x > z, y > z, z > self._reaches[:, None]]).all(dim=2).any(dim=0)
        nearest_first = (self._positions - (low + high) / 2).norm(dim=1).argsort()
        for cameras in nearest_first[~beyond[nearest_first]].split(_CAMERAS_AT_ONCE):
            counts[rows] += self._project(cameras, points[rows], or_hide)[0].sum(dim=0)
            if not len(rows := rows[counts[rows] < self._needed]):
                break
        return counts >= self._needed

    def _project(self, cameras: Tensor, points: Tensor, or_hide: bool = False) -> tuple[Tensor, Tensor]:
        """[C, P] whether each camera shows each point, and at what depth."""
        matrices = self._matrices[cameras]
        x, y, z = (matrices[..., :3] @ points.T + matrices[..., 3:]).unbind(dim=1)
        shown = (x > 0) & (y > 0) & (x < z) & (y < z) & (z < self._reaches[cameras, None])
        if or_hide:
            return shown, z
        column, row = (
            (_DEPTH_SIZE * each / z).where(shown, 0).long().clamp_max(_DEPTH_SIZE - 1) for each in (x, y)
        )
        return shown & (z < self._limits[cameras[:, None], row, column]), z


@torch.no_grad()
def _depth_limits(gaussians: Gaussians, cameras: Sequence[Camera], device: torch.device) -> Tensor:
    """[C, S, S] beyond which each camera sees nothing. At an edge, the farther side counts."""
    scene = gaussians[:: len(gaussians) // _MOST_GAUSSIANS + 1]
    scene = (
        replace(scene, sh=scene.sh[:, :1], decoder=None, antialiased=False).map(Tensor.contiguous).to(device)
    )
    depths = []
    for camera in cameras:
        picture = render(scene, camera.resized(_DEPTH_SIZE, _DEPTH_SIZE))
        depths.append(picture.depth.where(picture.alpha > 0.9, torch.inf))
    return HIDDEN * max_pool2d(torch.stack(depths), 3, 1, 1).cpu()


def _onto_unit_square(camera: Camera) -> Tensor:
    """[3, 4] to the depth times a point's place in the photo, and the depth."""
    lens = as_float64([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    return (
        lens / as_float64([[camera.width], [camera.height], [1]]) @ as_float64(camera.camera_from_world)[:3]
    )
