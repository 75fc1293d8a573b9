"""Where a scene's subject is, how large it is and which way is up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import normalize

from mottle.errors import InputError
from mottle.scene.camera import Camera, Vector
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import Similarity, as_float64

UP = (0.0, -1.0, 0.0)  # what viewers assume of a splat file, which declares no axes
FORWARD = (0.0, 0.0, 1.0)
SAMPLE_SIZE = 100_000
SUBJECT_SHARE = 0.6  # of the scene's opacity; the rest may be a background that is any distance away


@dataclass(frozen=True, eq=False)
class Frame:
    """Its tensors are float64, on the CPU, in world coordinates."""

    center: Tensor  # [3]
    up: Tensor  # [3] unit
    radius: float  # of a ball around `center` that holds the subject; positive
    forward: Tensor  # [3] unit and level: the way that a first view should face

    @property
    def upright_from_world(self) -> Similarity:
        """Takes `center` to zero, `up` to -Y and `forward` to +Z, and keeps the scale."""
        rotation = torch.stack([cross(self.forward, self.up), -self.up, self.forward])
        return Similarity(rotation, -rotation @ self.center)


def estimate_frame(
    gaussians: Gaussians, cameras: Sequence[Camera] = (), *, up: Vector | None = None
) -> Frame:
    """The frame of what `cameras` look at or, without any, of the bulk of the Gaussians with -Y up.

    Give `up` if you know it.
    """
    if up is not None:
        given = as_float64(up)
        if given.shape != (3,) or not 0 < given.norm() < torch.inf:
            raise InputError(f"{given.tolist()} is no direction; give three finite numbers, such as 0 0 1.")
        frame, given = estimate_frame(gaussians, cameras), given / given.norm()
        return replace(frame, up=given, forward=_level([frame.forward, -frame.up], given))

    points, weights = _sample(gaussians)
    if not cameras:
        center, radius = _bulk(points, weights)
        return Frame(center, as_float64(UP), radius, as_float64(FORWARD))

    poses = torch.stack([as_float64(camera.camera_from_world) for camera in cameras])
    rights, downs, forwards = poses[:, :3, :3].unbind(dim=1)
    positions = -(poses[:, :3, :3].mT @ poses[:, :3, 3:])[..., 0]
    up = _up(rights, downs)
    focus = _focus(positions, forwards)
    center = _ahead(positions, forwards, points, weights) if focus is None else focus
    # The subject is what fills a typical photo.
    slopes = as_float64([max(each.width / each.fx, each.height / each.fy) / 2 for each in cameras])
    radius = float(((center - positions).norm(dim=1) * slopes.atan().sin()).median())
    return Frame(
        center, up, radius or _bulk(points, weights)[1], _level([forwards[0], -downs[0], rights[0]], up)
    )


def _sample(gaussians: Gaussians) -> tuple[Tensor, Tensor]:
    """World positions [S, 3] and opacities [S] of some finite Gaussians; of the origin if there is none."""
    sample = gaussians[:: len(gaussians) // SAMPLE_SIZE + 1]
    sample = sample[sample.finite_rows()]
    origin = as_float64(gaussians.origin)
    if len(sample) == 0:
        return origin[None], as_float64([1.0])
    return as_float64(sample.means) + origin, as_float64(sample.opacities).clamp_min(1e-9)


def _bulk(points: Tensor, weights: Tensor) -> tuple[Tensor, float]:
    center = torch.stack([_quantile(axis, weights, 0.5) for axis in points.T])
    distances = (points - center).norm(dim=1)
    # Take all of a compact object, but stop short of a background.
    radius = min(_quantile(distances, weights, 0.98), 1.5 * _quantile(distances, weights, SUBJECT_SHARE))
    return center, float(radius) or float(distances.max()) or 1.0


def _quantile(values: Tensor, weights: Tensor, share: float) -> Tensor:
    ordered, order = values.sort()
    totals = weights[order].cumsum(dim=0)
    return ordered[torch.searchsorted(totals, share * totals[-1])]


def _up(rights: Tensor, downs: Tensor) -> Tensor:
    """People tilt a camera freely but hold it level, so up is square to the cameras' x axes.

    Where those all point one way that leaves a choice, which the cameras' mean y axis settles.
    """
    mean_up = -downs.mean(dim=0)
    if mean_up.norm() < 1e-3:
        return -downs[0]
    spread = rights.T @ rights / len(rights)
    # Directions in which the x axes spread by over about 6 degrees are suppressed.
    return normalize(torch.linalg.solve(spread + 0.01 * torch.eye(3), mean_up), dim=0)


def _focus(positions: Tensor, forwards: Tensor) -> Tensor | None:
    """The point nearest to all optical axes, if they do meet in front of the cameras."""
    across = torch.eye(3) - forwards[:, :, None] * forwards[:, None, :]
    if torch.linalg.eigvalsh(across.mean(dim=0))[0] < 0.02:  # parallel to within about 8 degrees
        return None
    center = positions.median(dim=0).values
    for _ in range(20):  # reweighted towards the least sum of distances, which a stray camera cannot move
        misses = (across @ (center - positions)[..., None]).norm(dim=1, keepdim=True)
        weighted = across / (misses + misses.median() + 1e-12)
        center = center + torch.linalg.solve(
            weighted.sum(dim=0), (weighted @ (positions - center)[..., None]).sum(dim=0)[:, 0]
        )
    facing = (normalize(center - positions, dim=1) * forwards).sum(dim=1)
    return center if facing.median() > 0.7 else None


def _ahead(positions: Tensor, forwards: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """The middle of what cameras see that face one way, or outward."""
    targets = []
    stride = len(positions) // 32 + 1
    for position, forward in zip(positions[::stride], forwards[::stride], strict=True):
        depths = (points - position) @ forward
        seen = depths > 0.9 * (points - position).norm(dim=1)  # within 26 degrees of the axis
        if seen.any():
            targets.append(position + forward * _quantile(depths[seen], weights[seen], 0.5))
    return torch.stack(targets).quantile(0.5, dim=0) if targets else _bulk(points, weights)[0]


def _level(directions: list[Tensor], up: Tensor) -> Tensor:
    """The first of some perpendicular `directions` that is far from vertical, made level."""
    levelled = (direction - (direction @ up) * up for direction in directions)
    return next(normalize(direction, dim=0) for direction in levelled if direction.norm() > 0.1)
