"""Where training starts: the scene's origin and extent, and the first Gaussians."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.datasets.capture import Capture
from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians, Origin
from mottle.scene.harmonics import coefficient_count, sh_from_colors
from mottle.scene.neighbours import morton_order, neighbour_spacing
from mottle.training import stereo
from mottle.training.photo_store import PhotoStore
from mottle.training.settings import TrainSettings

SEED_OPACITY = 0.1
FEWEST_POINTS = 100  # a capture with fewer is seeded from its photos
_SEED_SHARE = 0.7  # of the budget at most, so that some is left for where the photos ask for it
_MOST_STEREO_POINTS = 200_000
_STEREO_VIEWS = {"cuda": 48, "cpu": 16}
_FAR_FROM_ORIGIN = 1_000  # extents; float32 steps there are 1e-4 of the extent, a fraction of a pixel


def choose_origin(cameras: Sequence[Camera], points: np.ndarray) -> Origin:
    """Zero, unless the capture lies so far out that float32 positions would lose detail."""
    middle = _positions(cameras).median(dim=0).values
    if middle.norm() < _FAR_FROM_ORIGIN * scene_extent(cameras, torch.from_numpy(points)):
        return (0.0, 0.0, 0.0)
    x, y, z = middle.round().tolist()
    return x, y, z


def scene_extent(cameras: Sequence[Camera], points: Tensor) -> float:
    """The length that scales position rates: the cameras' spread, or half their distance to the points.

    Quantiles keep a stray camera from setting it.
    """
    positions = _positions(cameras)
    middle = positions.median(dim=0).values
    distances = (positions - middle).norm(dim=1)
    spread = 1.1 * float(distances.quantile(0.95).clamp_max(3 * distances.quantile(0.6)))
    distance = (
        float((points[:: len(points) // 100_000 + 1].cpu() - middle).norm(dim=1).median())
        if len(points)
        else 0.0
    )
    return max(spread, distance / 2) or 1.0


class Seeder:
    def __init__(
        self,
        capture: Capture,
        cameras: Sequence[Camera],
        photos: PhotoStore,
        origin: Origin,
        settings: TrainSettings,
    ) -> None:
        """`cameras` and `photos` are those of the training views, relative to `origin`."""
        self._capture, self._cameras, self._photos, self._origin = capture, cameras, photos, origin
        self._sh_degree = settings.sh_degree
        self._generator = torch.Generator().manual_seed(settings.seed)

    def sow(self, budget: int) -> Gaussians:
        """Gaussians at the capture's points, or at points found by stereo if it has too few."""
        most = max(1, int(_SEED_SHARE * budget))
        if len(self._capture.points) >= FEWEST_POINTS:
            rows = self._choose(len(self._capture.points), most).numpy()
            points = torch.from_numpy(self._capture.points[rows] - np.array(self._origin))
            colors = torch.from_numpy(self._capture.point_colors[rows]) / 255
        else:
            points, colors = self._stereo_points()
            rows = self._choose(len(points), min((most + 1) // 2, _MOST_STEREO_POINTS)).numpy()
            points, colors = points[rows], colors[rows]
        seeds = gaussians_at(
            points, colors, sh_degree=self._sh_degree, extent=scene_extent(self._cameras, points)
        )
        return replace(seeds[morton_order(seeds.means)], origin=self._origin)

    def adapt(self, scene: Gaussians) -> Gaussians:
        """An existing scene at this run's origin and degree of harmonics."""
        scene = scene.map(lambda column: column.detach().cpu().float())
        scene = scene[scene.finite_rows()]
        if len(scene) == 0:
            raise InputError(
                "The scene to start from has no Gaussians. Give another, or leave out --start-from."
            )
        shift = torch.tensor(scene.origin, dtype=torch.float64) - torch.tensor(
            self._origin, dtype=torch.float64
        )
        sh = pad(scene.sh, (0, 0, 0, coefficient_count(self._sh_degree) - scene.sh.shape[1]))
        scene = replace(scene, means=(scene.means + shift).float(), sh=sh, origin=self._origin)
        return scene[morton_order(scene.means)]

    def _choose(self, available: int, wanted: int) -> Tensor:
        return torch.randperm(available, generator=self._generator)[:wanted]

    def _stereo_points(self) -> tuple[Tensor, Tensor]:
        cameras = self._cameras
        depth = _typical_depth(cameras)
        near, far = self._capture.depth_range or (depth / 2.5, 20 * depth)
        thumbnail = cache(lambda view: stereo.Thumbnail.of(cameras[view], self._photos.photo(view)))
        chosen = self._choose(len(cameras), _STEREO_VIEWS[self._photos.photo(0).color.device.type]).tolist()
        found = [
            stereo.sweep(
                thumbnail(view),
                list(map(thumbnail, stereo.nearest_views(cameras, view))),
                near,
                far,
                self._generator,
            )
            for view in chosen
        ]
        points, colors = (torch.cat(parts) for parts in zip(*found, strict=True))
        if len(points) == 0:
            raise InputError(
                f"The photos of {self._capture.path} are wholly transparent or masked out. Check them, and --masks."
            )
        refuted = torch.stack([stereo.outside_silhouette(thumbnail(view), points) for view in chosen]).sum(
            dim=0
        )
        kept = refuted <= refuted.min() + 1
        return points[kept], colors[kept]


def gaussians_at(points: Tensor, colors: Tensor, *, sh_degree: int, extent: float) -> Gaussians:
    """Faint round Gaussians that just overlap their neighbours."""
    points = points.float()
    spacing = neighbour_spacing(points).clamp(1e-4 * extent, 0.5 * extent)
    return Gaussians(
        means=points,
        log_scales=spacing.log()[:, None].repeat(1, 3),
        rotations=points.new_tensor([1, 0, 0, 0]).repeat(len(points), 1),
        opacity_logits=points.new_full((len(points),), SEED_OPACITY).logit(),
        sh=sh_from_colors(colors.clamp_min(0.02), sh_degree),  # a channel clamped at zero gets no gradient
    )


def _positions(cameras: Sequence[Camera]) -> Tensor:
    return torch.stack([camera.position for camera in cameras]).double()


def _typical_depth(cameras: Sequence[Camera]) -> float:
    """How far ahead of the cameras their axes meet."""
    positions = _positions(cameras)
    distances = (positions - positions.median(dim=0).values).norm(dim=1)
    cameras = [
        camera
        for camera, distance in zip(cameras, distances, strict=True)
        if distance <= 10 * distances.quantile(0.6)
    ]
    positions = _positions(cameras)
    forwards = torch.stack([camera.camera_from_world[2, :3] for camera in cameras]).double()
    across = torch.eye(3, dtype=torch.float64) - forwards[:, :, None] * forwards[:, None, :]
    focus = torch.linalg.pinv(across.mean(dim=0), rtol=1e-3) @ (across @ positions[..., None]).mean(dim=0)
    depth = float(((focus[:, 0] - positions) * forwards).sum(dim=1).median())
    spread = scene_extent(cameras, torch.empty(0, 3))
    return depth if depth > spread / 4 else 4 * spread  # the axes are parallel or point outward
