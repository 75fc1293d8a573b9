"""What the depth maps say about points: on which side of the surface they are, and of what colour.

Open3D's own integration needs an even grid and gives every pixel one vote. Here a point can be anywhere,
a view counts by how closely and squarely it sees the surface, and empty pixels carve away what floats.
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mottle.jit import inline, kernel
from mottle.meshing.depth_maps import RenderedDepths
from mottle.meshing.space import Space
from mottle.rasterizer.cpu.threads import Queue, claimed, job_count, run
from mottle.scene.camera import Camera

# Distance is measured within a band to either side of a surface. Too narrow, and views that disagree carve holes
# in each other's surfaces; too wide, and thin things swell.
BAND_VOXELS = 6.0, 24.0  # at least and at most
BAND_GAPS = 20.0  # times the gap by which views typically disagree

_COMPARED_POINTS, _COMPARED_VIEWS = 10_000, 32
_ROUNDING = 1e-3  # voxels; a point's gap in its own view is rounding alone, of either sign
_GROUP = 512  # points that are culled together, and so should be neighbours
_DISTANCE, _WEIGHT, _VIEWS, _COLOR_WEIGHT, _COLOR = range(5)

Row = tuple[float, float, float, float]


class Evidence(NamedTuple):
    distance: np.ndarray  # [P] from -1, a band or more inside, to 1
    views: np.ndarray  # [P] how many say anything about the point
    colors: np.ndarray  # [P, 3] from 0 to 255; NaN where no view shows a surface near the point


class Witnesses:
    def __init__(
        self, maps: RenderedDepths, cameras: Sequence[Camera], space: Space, sample: np.ndarray
    ) -> None:
        """`sample` [P, 3] is some of the local points that the maps show."""
        self._maps, self._space = maps, space
        poses = np.stack([camera.camera_from_world.numpy()[:3] for camera in cameras])
        poses[..., 3] = (poses[..., 3] + poses[..., :3] @ space.center) / space.radius
        lenses = [(c.fx, c.fy, c.cx, c.cy, c.width, c.height, c.near / space.radius) for c in cameras]
        self._views = np.concatenate([poses.reshape(-1, 12), lenses], axis=1)
        self._band = float(np.clip(BAND_GAPS * self._typical_gap(sample), *BAND_VOXELS))

    def seeing(self, maps: RenderedDepths) -> "Witnesses":
        """The same views of the same surface, in other colours."""
        other = copy.copy(self)
        other._maps = maps
        return other

    def _typical_gap(self, sample: np.ndarray) -> float:
        """In voxels: how far one view sees past another's surface. Seeing less far may be mere occlusion."""
        points, gaps = sample[:: len(sample) // _COMPARED_POINTS + 1], []
        step, voxels = len(self._views) // _COMPARED_VIEWS + 1, self._space.voxel_at(points)
        for view, start in zip(self._views[::step], self._maps.starts[::step], strict=False):
            pose, (focal, center, size) = view[:12].reshape(3, 4), view[12:18].reshape(3, 2)
            seen = points @ pose[:, :3].T + pose[:, 3]
            pixels = focal * seen[:, :2] / np.maximum(seen[:, 2:], 1e-9) + center
            framed = (seen[:, 2] > 0) & ((pixels >= 0) & (pixels < size)).all(axis=1)
            columns, rows = pixels[framed].astype(np.int64).T
            depths = self._maps.depths[start + rows * int(size[0]) + columns] / self._space.radius
            gaps.append((depths - seen[framed, 2]) / voxels[framed])
        every = np.concatenate(gaps)
        agreeing = np.zeros((abs(every) <= _ROUNDING).sum() // 2)  # half of them belong to either side
        past = np.r_[agreeing, every[(every > _ROUNDING) & (every < BAND_VOXELS[1])]]
        return float(np.median(past)) if len(past) else 0.0

    def ask(self, points: np.ndarray, *, colors: bool = False) -> Evidence:
        """About local `points` [P, 3]. Without `colors`, those have no channels."""
        space, points = self._space, np.ascontiguousarray(points, np.float32)
        bands = (self._band * space.voxel_at(points)).astype(np.float32)
        sums = np.zeros((len(points), _COLOR + 3 * colors), np.float32)
        run(_ask, job_count(len(points), _GROUP), points, bands, self._views, self._maps, space.radius, sums)
        with np.errstate(invalid="ignore"):
            mean_colors = sums[:, _COLOR:] / sums[:, _COLOR_WEIGHT, None]
        return Evidence(
            sums[:, _DISTANCE] / np.maximum(sums[:, _WEIGHT], 1e-30), sums[:, _VIEWS], mean_colors
        )


@inline
def _row(views: np.ndarray, view: int, first: int) -> Row:
    return views[view, first], views[view, first + 1], views[view, first + 2], views[view, first + 3]


@inline
def _seen_from(pose: tuple[Row, Row, Row], x: float, y: float, z: float) -> tuple[float, float, float]:
    a, b, c = pose
    return (
        a[0] * x + a[1] * y + a[2] * z + a[3],
        b[0] * x + b[1] * y + b[2] * z + b[3],
        c[0] * x + c[1] * y + c[2] * z + c[3],
    )


@inline
def _beside(across: float, z: float, radius: float, focal: float, center: float, size: float) -> bool:
    """Whether a ball lies wholly to one side of what a camera sees."""
    low, high = -center / focal, (size - center) / focal
    return across - low * z < -radius * math.sqrt(1 + low * low) or (
        across - high * z > radius * math.sqrt(1 + high * high)
    )


@kernel
def _ask(
    queue: Queue,
    points: np.ndarray,
    bands: np.ndarray,
    views: np.ndarray,  # [V, 19] camera_from_local [3, 4], fx, fy, cx, cy, width, height, near
    maps: RenderedDepths,
    unit: float,  # of local positions, in those of the depths
    sums: np.ndarray,
) -> None:
    depths, looks, per_unit = maps.depths, maps.looks, 1 / unit
    for job in claimed(queue):
        first, end = job * _GROUP, min((job + 1) * _GROUP, len(points))
        x0 = (points[first, 0] + points[end - 1, 0]) / 2
        y0 = (points[first, 1] + points[end - 1, 1]) / 2
        z0 = (points[first, 2] + points[end - 1, 2]) / 2
        radius = 0.0
        for i in range(first, end):
            radius = max(
                radius, (points[i, 0] - x0) ** 2 + (points[i, 1] - y0) ** 2 + (points[i, 2] - z0) ** 2
            )
        radius = math.sqrt(radius)

        for view in range(len(views)):
            pose = _row(views, view, 0), _row(views, view, 4), _row(views, view, 8)
            fx, fy, cx, cy = _row(views, view, 12)
            width, height, near = views[view, 16], views[view, 17], views[view, 18]
            x, y, z = _seen_from(pose, x0, y0, z0)
            if _beside(x, z, radius, fx, cx, width) or _beside(y, z, radius, fy, cy, height):
                continue
            start, row_length = maps.starts[view], int(width)
            for i in range(np.uint64(first), np.uint64(end)):  # unsigned, so no index is tested for a sign
                x, y, z = _seen_from(pose, points[i, 0], points[i, 1], points[i, 2])
                closeness = 1 / z
                column, row = fx * x * closeness + cx, fy * y * closeness + cy
                if not (z > near and 0 <= column < width and 0 <= row < height):
                    continue
                pixel = np.uint64(start + int(row) * row_length + int(column))
                ahead = (depths[pixel] * per_unit - z) / bands[i]
                if depths[pixel] == 0 or ahead <= -1:
                    continue
                sums[i, _VIEWS] += 1
                cosine = looks[pixel, 3] * (1 / 255)
                if not ahead * cosine < 1:  # also where the ray is empty, and the product NaN
                    sums[i, _DISTANCE] += closeness
                    sums[i, _WEIGHT] += closeness
                    continue
                # Deep behind a surface may as well be beyond the far side of something thin.
                weight = closeness * cosine * min(1 + ahead / 2, 1.0)
                sums[i, _DISTANCE] += weight * ahead * cosine
                sums[i, _WEIGHT] += weight
                if sums.shape[1] > _COLOR and ahead < 1:
                    weight = (closeness * cosine * (1 - abs(ahead))) ** 2
                    sums[i, _COLOR_WEIGHT] += weight
                    for channel in range(3):
                        sums[i, _COLOR + channel] += weight * looks[pixel, channel]
