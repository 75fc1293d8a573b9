"""Which rows a series of views needs, from the rows' bounding spheres. It may name too many, and never too few."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.conventions import JACOBIAN_MARGIN
from mottle.scene.camera import Camera
from mottle.scene.neighbours import morton_order

_PAGES = 4_096  # into which the rows that are sorted together are cut
_LEAST_SORTED = 2**18  # rows
_FRUSTUMS_AT_ONCE = 128


def camera_table(cameras: Iterable[Camera]) -> np.ndarray:
    """[V, 18] the pose, the lens and the size of each."""
    rows = (
        [*x.camera_from_world[:3].flatten().tolist(), x.fx, x.fy, x.cx, x.cy, x.width, x.height]
        for x in cameras
    )
    return np.array([*rows])


def frustums(cameras: np.ndarray, windows: np.ndarray, margin: float = 0.0) -> Tensor:
    """[F, 5, 5] the four sides and the front of each, as factors on a sphere's centre, its radius and 1.

    A splat can show only if none of those five sums is negative.

    Args:
        cameras: A `camera_table` with one for each frustum, or one for all.
        windows: [F, 2, 2] the lowest and the highest x and y of each, in pixels.
        margin: Radians by which a camera may yet turn.
    """
    poses = cameras[:, :12].reshape(-1, 3, 4)
    focal, centre, size = np.split(cameras[:, None, 12:], 3, axis=2)
    slopes, inward = (windows - centre) / focal, np.array([[1], [-1]])
    slopes = slopes - inward * margin * (1 + slopes**2)
    sides = inward[..., None] * (poses[:, None, :2] - slopes[..., None] * poses[:, None, 2:])
    # The projection is linearised, which stretches a splat more the farther it is off the axis.
    stretch = np.hypot(1, (np.maximum(centre, size - centre) + JACOBIAN_MARGIN * size) / focal)
    planes = np.zeros((len(slopes), 5, 5))
    planes[:, :4, [0, 1, 2, 4]], planes[:, :4, 3] = sides.reshape(-1, 4, 4), np.tile(stretch[:, 0], 2)
    planes[:, 4, [0, 1, 2, 4]] = poses[:, 2]
    return torch.from_numpy(planes)


def first_seen(spheres: Tensor, planes: Tensor, room: int) -> Tensor:
    """[N] int32, the first of the `frustums` that each of the `spheres` [N, 4] may show in, or else their number.

    It tests pages of neighbours, and sorts only about `room` rows at a time, which bounds the memory that it borrows.
    """
    normals, others = planes.to(spheres.device).split([3, 2], dim=2)
    factors = torch.cat([normals.relu(), (-normals).relu(), others], dim=2)  # for a box's innermost corner
    firsts = spheres.new_empty(len(spheres), dtype=torch.int32)
    for first in range(0, len(spheres), size := max(room, _LEAST_SORTED)):
        rows, boxes = _pages(spheres[first : first + size])
        seen = [
            (boxes @ some.flatten(0, 1).T >= 0).view(len(boxes), -1, 5).all(dim=2)
            for some in factors.split(_FRUSTUMS_AT_ONCE)
        ]
        of_pages = torch.cat([*seen, seen[0].new_ones(len(boxes), 1)], dim=1).byte().argmax(dim=1)
        firsts[first:][rows] = of_pages.int()[:, None]
    return firsts


def _pages(spheres: Tensor) -> tuple[Tensor, Tensor]:
    """[P, S] the rows of each, and [P, 8] the most of their centres, of minus those and of their radii, and 1.

    Large Gaussians get pages of their own, or a few would widen all.
    """
    count, (centres, radii) = len(spheres), spheres.split([3, 1], dim=1)
    size, order = math.ceil(count / _PAGES), morton_order(centres)
    classes = (radii[:, 0] / radii[::size].median()).log2().nan_to_num().clamp(0, 64).byte() // 2
    order = order[classes[order].argsort(stable=True)]
    rows = torch.cat([order, order[-1:].expand(-count % size)]).view(-1, size)
    members = spheres[rows]
    low, high = members.amin(dim=1), members.amax(dim=1)
    return rows, torch.cat(
        [high[:, :3], -low[:, :3], high[:, 3:], torch.ones_like(high[:, 3:])], dim=1
    ).double()
