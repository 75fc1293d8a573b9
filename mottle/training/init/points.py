"""The first Gaussians: at the capture's points, and at more that stereo finds in the training photos."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from mottle.datasets.capture import Capture
from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians, Origin
from mottle.scene.harmonics import at_degree, sh_from_colors
from mottle.scene.neighbours import morton_order, neighbour_spacing
from mottle.training.data.frame import scene_extent, typical_depth
from mottle.training.data.photo_store import PhotoStore
from mottle.training.init import stereo
from mottle.training.settings import TrainSettings

FEWEST_POINTS = 100  # fewer say nothing of the scene's depth, and are left out
_MOST_STEREO_POINTS = {"cuda": 2_000_000, "cpu": 40_000}
_STEREO_VIEWS = {"cuda": 48, "cpu": 24}  # or every sixth, if that is more
# Over the nearest depth. Beyond it most matches are false, and such points stay as haze, which is worse than few.
_WIDEST_SURE_BASELINE = 0.6
_STEREO_SIDE = 640  # pixels at which photos are compared


@dataclass(frozen=True)
class PointSettings:
    most_share: float = 0.7  # of the budget, so that some is left for where the photos ask for it
    stereo_share: float = 0.35  # stereo tops the initial points up to this
    # Small, solid initial points cost fewer pixels than the usual faint overlapping ones, and sharpen sooner.
    opacity: float = 0.25
    size: float = 0.45  # times the distance to their neighbours
    beside_points: float = 1.0  # times `stereo_share`, if the capture has points of its own

    def paced(self, long_schedule: float, hurry: float = 1.0) -> "PointSettings":
        """A long run has the time to find its surfaces, and does better from few, faint initial points."""
        return replace(
            self,
            opacity=self.opacity + long_schedule * (0.1 - self.opacity),
            size=self.size + long_schedule * (1 - self.size),
            beside_points=self.beside_points * min(1 - long_schedule, hurry),
        )


class Initializer:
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
        self._sh_degree, self._device = settings.sh_degree, photos.photo(0).color.device
        self._generator = torch.Generator(self._device).manual_seed(settings.seed)

    def initial_gaussians(
        self, budget: int, point_settings: PointSettings, home: torch.device | None = None
    ) -> tuple[Gaussians, Tensor]:
        """The initial points, on `home` or the photos' device, and [P, 3] the surest of their positions, on the CPU."""
        points, colors = self.known_points(max(1, int(point_settings.most_share * budget)))
        known = points.cpu()

        share = point_settings.stereo_share * (point_settings.beside_points if len(known) else 1)
        wanted = min(math.ceil(share * budget) - len(known), _MOST_STEREO_POINTS[self._device.type])
        if wanted > len(known) // 4:
            found, found_colors = self._stereo_points(wanted, known)
            points, colors = torch.cat([points, found]), torch.cat([colors, found_colors])
        if len(points) == 0:
            raise InputError(
                f"The photos of {self._capture.path} are wholly transparent or masked out. Check them, and --masks."
            )
        points, colors = points.to(home), colors.to(home)
        landmarks, order = known if len(known) else points.cpu(), morton_order(points)
        extent = scene_extent(self._cameras, landmarks)
        initial = gaussians_at(points[order], colors[order], point_settings, self._sh_degree, extent)
        return replace(initial, origin=self._origin), landmarks

    def known_points(self, most: int) -> tuple[Tensor, Tensor]:
        """Positions and colours [P, 3] of the capture's own points, shuffled, on the photos' device."""
        available = len(self._capture.points) if len(self._capture.points) >= FEWEST_POINTS else 0
        rows = self._choose(available, most).cpu().numpy()
        points = torch.from_numpy(self._capture.points[rows] - np.array(self._origin)).float()
        return points.to(self._device), torch.from_numpy(self._capture.point_colors[rows]).to(
            self._device
        ) / 255

    def adapt(self, scene: Gaussians) -> Gaussians:
        """An existing scene at this run's origin and degree of harmonics."""
        scene = scene.plain().map(lambda column: column.detach().cpu().float())
        scene = scene[scene.finite_rows()]
        if len(scene) == 0:
            raise InputError(
                "The scene to start from has no Gaussians. Give another, or leave out --start-from."
            )
        shift = torch.tensor(scene.origin, dtype=torch.float64) - torch.tensor(
            self._origin, dtype=torch.float64
        )
        sh = at_degree(scene.sh, self._sh_degree)
        scene = replace(scene, means=(scene.means + shift).float(), sh=sh, origin=self._origin)
        return scene[morton_order(scene.means)]

    def _choose(self, available: int, wanted: int) -> Tensor:
        return torch.randperm(available, generator=self._generator, device=self._device)[:wanted]

    def _stereo_points(self, wanted: int, known: Tensor) -> tuple[Tensor, Tensor]:
        """At most `wanted`. If any point is `known`, a view without three close neighbours is left out."""
        cameras = self._cameras
        poses = torch.stack([camera.camera_from_world for camera in cameras]).double()
        count = max(_STEREO_VIEWS[self._device.type], len(cameras) // 6)
        chosen = sorted(self._choose(len(cameras), count).tolist())
        depth = typical_depth(cameras)
        usual_depths = self._capture.depth_range or (depth / 2.5, 20 * depth)

        @lru_cache(2 * stereo.NEIGHBOURS)
        def thumbnail(view: int) -> stereo.Thumbnail:
            return stereo.Thumbnail.of(cameras[view], self._photos.photo(view), _STEREO_SIDE)

        widest = _WIDEST_SURE_BASELINE if len(known) else math.inf
        found = [(torch.empty(0, 3, device=self._device),) * 2]
        for view in chosen:
            depths = _depths_in_view(cameras[view], known) or usual_depths
            others = stereo.partners(poses, view, depths[0], widest)
            if len(others) >= 3 or len(known) == 0:
                neighbours = [thumbnail(other) for other in others]
                share = math.ceil(wanted / len(chosen))
                given = thumbnail(view), neighbours, depths, share, self._generator
                found.append(stereo.sweep(*given, checked=len(known) > 0 and not self._photos.transparent))
        points, colors = (torch.cat(parts) for parts in zip(*found, strict=True))
        if self._photos.transparent and len(points):
            refuted = torch.zeros_like(points[:, 0])
            for view in chosen:
                refuted += stereo.outside_silhouette(thumbnail(view), points)
            kept = refuted <= refuted.min() + 1
            points, colors = points[kept], colors[kept]
        rows = self._choose(len(points), wanted)
        return points[rows], colors[rows]


def _depths_in_view(camera: Camera, points: Tensor) -> tuple[float, float] | None:
    """A generous range around the points that the camera faces; None if they are too few. They come shuffled."""
    x, y, z = stereo.in_camera(camera, points[:5_000]).unbind(1)
    z = z[(x.abs() * camera.fx < z * camera.width / 2) & (y.abs() * camera.fy < z * camera.height / 2)]
    if len(z) < 20:
        return None
    near, far = z.quantile(z.new_tensor([0.01, 0.99])).tolist()
    return 0.8 * near, 2 * far


def gaussians_at(
    points: Tensor, colors: Tensor, point_settings: PointSettings, sh_degree: int, extent: float
) -> Gaussians:
    scales = point_settings.size * neighbour_spacing(points).clamp(1e-4 * extent, 0.5 * extent)
    return Gaussians(
        means=points,
        log_scales=scales.log()[:, None].repeat(1, 3),
        rotations=points.new_tensor([1, 0, 0, 0]).repeat(len(points), 1),
        opacity_logits=points.new_full((len(points),), point_settings.opacity).logit(),
        sh=sh_from_colors(colors.clamp_min(0.02), sh_degree),  # a channel clamped at zero gets no gradient
    )
