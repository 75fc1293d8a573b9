"""Where training starts: the scene's origin and extent, and the first Gaussians."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians, Origin
from mottle.scene.harmonics import sh_from_colors
from mottle.scene.neighbours import neighbour_spacing
from mottle.training.step import Target

SEED_OPACITY = 0.1
FEWEST_POINTS = 100  # a capture with fewer is seeded from its photos
_MOST_GUESSES = 100_000
_CARVING_VIEWS = 32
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
    spread = 1.1 * float((positions - middle).norm(dim=1).quantile(0.95))
    distance = float((points.cpu() - middle).norm(dim=1).median()) if len(points) else 0.0
    return max(spread, distance / 2) or 1.0


def guess_points(
    targets: Sequence[Target], background: Sequence[float], count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Up to `count` points [P, 3] and colours [P, 3] for a capture that has none.

    They lie on rays through random pixels, around the depth at which the cameras' axes meet.
    Those that several photos show against the bare background are carved away.
    """
    count = min(count, _MOST_GUESSES)
    depth = _typical_depth([target.camera for target in targets])
    chosen = [targets[index] for index in torch.randperm(len(targets), generator=generator)[:_CARVING_VIEWS]]
    guesses = [_along_rays(target, depth, 8 * count // len(chosen) + 1, generator) for target in chosen]
    points, colors = (torch.cat(parts) for parts in zip(*guesses, strict=True))

    bare = torch.tensor([round(255 * value) for value in background], dtype=torch.uint8)
    in_frame, against_background = torch.zeros(len(points)), torch.zeros(len(points))
    for target in chosen:
        seen, pixels = _look_up(target, points)
        in_frame += seen
        against_background += seen & (pixels == bare).all(dim=1)
    kept = ((against_background <= 0.1 * in_frame) & (in_frame >= in_frame.max() / 4)).nonzero()[:, 0]
    if len(kept) < FEWEST_POINTS:
        kept = torch.arange(len(points))
    kept = kept[torch.randperm(len(kept), generator=generator)[:count]]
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
    positions = _positions(cameras)
    forwards = torch.stack([camera.camera_from_world[2, :3] for camera in cameras]).double()
    across = torch.eye(3, dtype=torch.float64) - forwards[:, :, None] * forwards[:, None, :]
    focus = torch.linalg.pinv(across.mean(dim=0), rtol=1e-3) @ (across @ positions[..., None]).mean(dim=0)
    depth = float(((focus[:, 0] - positions) * forwards).sum(dim=1).median())
    spread = scene_extent(cameras, torch.empty(0, 3))
    return depth if depth > spread / 4 else 4 * spread  # the axes are parallel or point outward


def _along_rays(
    target: Target, depth: float, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    camera = target.camera
    across, down, far = torch.rand(3, count, generator=generator, dtype=torch.float64)
    x, y = across * camera.width, down * camera.height
    rays = torch.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, torch.ones_like(x)], dim=1)
    points = (
        camera.position
        + (depth * 2 ** (2 * far - 1))[:, None] * rays @ camera.camera_from_world[:3, :3].double()
    )
    return points, target.photo.cpu()[y.long(), x.long()] / 255


def _look_up(target: Target, points: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each point is in the photo, and its pixel's colour there."""
    camera, pose = target.camera, target.camera.camera_from_world.double()
    x, y, z = (points @ pose[:3, :3].T + pose[:3, 3]).unbind(1)
    x, y = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
    seen = (z > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
    return seen, target.photo.cpu()[y.where(seen, 0).long(), x.where(seen, 0).long()]
