"""Where a scene's subject is, how large it is and which way is up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import normalize

from mottle.scene.camera import Camera, Vector
from mottle.scene.earth import east_north_up, is_geocentric, is_projected
from mottle.scene.gaussians import Gaussians, unit_direction
from mottle.scene.levelling import Z_UP, Poses, estimate_up, look_down, within
from mottle.scene.similarity import Similarity, as_float64
from mottle.scene.sky import without_sky

UP = (0.0, -1.0, 0.0)  # what viewers assume of a splat file, which declares no axes
FORWARD = (0.0, 0.0, 1.0)
NORTH = (0.0, 1.0, 0.0)  # where +Z is up on a map
SAMPLE_SIZE, _FEW = 100_000, 10_000
STRAYS = 0.0005  # of the scene's opacity
SUBJECT_SHARE = 0.6  # of the scene's opacity; the rest may be a background that is any distance away
# A scene has surroundings if its outskirts are this many times farther out than its median Gaussian.
# The ratio is about 1.3 for a ball, 2 for a rod and 4 for a garden.
SURROUNDED_RATIO = 2.5


@dataclass(frozen=True, eq=False)
class Frame:
    """Its tensors are float64, on the CPU, in world coordinates."""

    center: Tensor  # [3]
    up: Tensor  # [3] unit
    radius: float  # of a ball around `center` that holds the subject; positive
    forward: Tensor  # [3] unit and level: the way that a first view should face
    north: Tensor | None = None  # [3] unit and level, if the coordinates tell

    @property
    def upright_from_world(self) -> Similarity:
        """Takes `center` to zero, `up` to -Y, and `north` or else `forward` to +Z. It keeps the scale."""
        ahead = self.forward if self.north is None else self.north
        rotation = torch.stack([cross(ahead, self.up), -self.up, ahead])
        return Similarity(rotation, -rotation @ self.center)


def estimate_frame(
    gaussians: Gaussians, cameras: Sequence[Camera] = (), *, up: Vector | None = None
) -> Frame:
    """The frame of what `cameras` look at or, without any, of the bulk of the Gaussians.

    Up is `up` if you give it, and otherwise `gaussians.up`. Failing those, geographic coordinates or the
    cameras tell, and failing those it is -Y. A scene whose own up is exactly +Z is a map, with north at +Y.
    """
    points, weights = _sample(gaussians)
    if cameras:
        frame = _frame_of_cameras(cameras, points, weights)
    else:
        center, radius = _bulk(points, weights)
        frame = Frame(center, as_float64(UP), radius, as_float64(FORWARD))
        if is_projected(center):
            frame = Frame(center, Z_UP, radius, as_float64(NORTH), as_float64(NORTH))
    if is_geocentric(frame.center):
        _, north, vertical = east_north_up(frame.center)
        frame = with_up(frame, vertical, north)
    elif gaussians.up == tuple(Z_UP.tolist()):
        frame = replace(frame, north=as_float64(NORTH))
    if up is None and gaussians.up is None:
        return frame
    return with_up(frame, as_float64(unit_direction(gaussians.up if up is None else up)), frame.north)


def few_of(gaussians: Gaussians) -> Gaussians:
    """On the CPU, enough of them for `estimate_frame` to tell which way is up and roughly where they are."""
    return gaussians[:: len(gaussians) // _FEW + 1].to("cpu")


def with_up(frame: Frame, up: Tensor, north: Tensor | None) -> Frame:
    north = None if north is None else _level([north, frame.forward, -frame.up], up)
    return replace(frame, up=up, north=north, forward=_level([frame.forward, -frame.up], up))


def cut_out(gaussians: Gaussians) -> tuple[Tensor, float] | None:
    """The centre [3] and the radius of a ball around a scene that has no surroundings, such as a crop."""
    return _whole(*_sample(gaussians))


def extent_along(gaussians: Gaussians, direction: Tensor) -> float:
    """The scene's length along a unit `direction` [3], without the sky and a few strays at each end."""
    points, weights = _sample(gaussians)
    places = points @ direction
    return float(_quantile(places, weights, 1 - STRAYS) - _quantile(places, weights, STRAYS))


def focus_of(cameras: Sequence[Camera]) -> Tensor | None:
    """[3] the point that the cameras look at, if they do look at one."""
    poses = _poses(cameras)
    return _focus(poses.positions, poses.forwards)


def _poses(cameras: Sequence[Camera]) -> Poses:
    matrices = torch.stack([as_float64(camera.camera_from_world) for camera in cameras])
    rights, downs, forwards = matrices[:, :3, :3].unbind(dim=1)
    return Poses(rights, downs, forwards, -(matrices[:, :3, :3].mT @ matrices[:, :3, 3:])[..., 0])


def _frame_of_cameras(cameras: Sequence[Camera], points: Tensor, weights: Tensor) -> Frame:
    rights, downs, forwards, positions = poses = _poses(cameras)
    focus = _focus(positions, forwards)
    center = _ahead(positions, forwards, points, weights) if focus is None else focus
    # The subject is what fills a typical photo.
    slopes = as_float64([max(each.width / each.fx, each.height / each.fy) / 2 for each in cameras])
    radius = float(((center - positions).norm(dim=1) * slopes.atan().sin()).median())
    radius = radius or _bulk(points, weights)[1]

    depth = float(((center - positions) * forwards).sum(dim=1).median())
    up, from_above, north = estimate_up(poses, depth), look_down(poses, depth), None
    headings = [-downs[0], rights[0]] if from_above else [forwards[0], -downs[0], rights[0]]
    if from_above:  # a model that is this close to having +Z up was aligned so, by GPS or by hand
        is_map = within(up, Z_UP, 15 if is_projected(center) else 3)
    else:  # the cameras must have been held level, to within about 6 degrees
        is_map = is_projected(center) and within(up, Z_UP, 60) and float(rights[:, 2].square().mean()) < 0.01
    if is_map:
        up, north = Z_UP, as_float64(NORTH)

    # A crop may have left only a part of what the cameras saw.
    if (whole := _whole(points, weights)) and (whole[0] - center).norm() < 100 * radius:
        off_center = float((whole[0] - center).norm()) / whole[1]
        if off_center > 1 or (off_center > 0.5 and whole[1] < radius) or whole[1] < radius / 2:
            center, radius = whole
    return Frame(center, up, radius, _level(headings, up), north)


def _sample(gaussians: Gaussians) -> tuple[Tensor, Tensor]:
    """World positions [S, 3] and opacities [S] of some finite Gaussians; of the origin if there is none."""
    sample = gaussians[:: len(gaussians) // SAMPLE_SIZE + 1]
    sample = without_sky(sample[sample.finite_rows()])
    origin = as_float64(gaussians.origin)
    if len(sample) == 0:
        return origin[None], as_float64([1.0])
    return as_float64(sample.means) + origin, as_float64(sample.opacities).clamp_min(1e-9)


def _bulk(points: Tensor, weights: Tensor) -> tuple[Tensor, float]:
    """A ball around all of a compact object, which stops short of a background."""
    if whole := _whole(points, weights):
        return whole
    center = _corner(points, weights, 0.5)
    distances = (points - center).norm(dim=1)
    radius = min(_quantile(distances, weights, 0.98), 1.5 * _quantile(distances, weights, SUBJECT_SHARE))
    return center, float(radius) or float(distances.max()) or 1.0


def _whole(points: Tensor, weights: Tensor) -> tuple[Tensor, float] | None:
    """A ball around all but a few strays, unless the scene has surroundings or no extent."""
    center = (_corner(points, weights, 0.005) + _corner(points, weights, 0.995)) / 2
    from_median = (points - _corner(points, weights, 0.5)).norm(dim=1)
    half, most, outskirts = (_quantile(from_median, weights, share) for share in (0.5, 0.9, 0.99))
    ends_sharply = outskirts < min(1.35 * most, 4 * half)  # as a statue does that has most detail in its head
    if outskirts >= SURROUNDED_RATIO * half and not ends_sharply:
        return None
    return center, float(_quantile((points - center).norm(dim=1), weights, 0.995))


def _corner(points: Tensor, weights: Tensor, share: float) -> Tensor:
    return torch.stack([_quantile(axis, weights, share) for axis in points.T])


def _quantile(values: Tensor, weights: Tensor, share: float) -> Tensor:
    ordered, order = values.sort()
    totals = weights[order].cumsum(dim=0)
    return ordered[torch.searchsorted(totals, share * totals[-1])]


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
