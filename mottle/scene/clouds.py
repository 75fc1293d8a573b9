"""Turns a point cloud into discs that lie in its surface and leave no holes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.scene.gaussians import FAR_FROM_ZERO, Gaussians
from mottle.scene.harmonics import sh_from_colors
from mottle.scene.rotations import quaternion_from_matrix

NEIGHBOURS = 20
COVER = 1.1  # a disc's deviation over the radius of its cell; three discs then give a corner an alpha of 0.96
THICKNESS = 0.1  # at least, over the deviation
OPACITY_LOGIT = 5.0
STRAY = 3.0  # no disc is wider than so many times the narrowest fifth of its neighbours

_DIRECTIONS = 12
_IN_LINE = 0.02  # neighbours whose second variance is less than this share of the first span no plane
_THINNINGS = (4, 16)
_POINTS_AT_ONCE = 20_000
_LIGHT, _DARKEST, _CONTRAST = (0.27, 0.53, 0.8), 0.35, 0.5  # for a cloud without colours


def splats_from_points(points: np.ndarray | Tensor, colors: np.ndarray | Tensor | None = None) -> Gaussians:
    """One opaque disc for each distinct, finite point [P, 3], as wide as the gaps around that point.

    `colors` [P, 3] are uint8, or floats from 0 to 1. Without them, the discs are shaded by their slope.
    """
    positions = _array(points).astype(np.float64)
    paint = None if colors is None else _array(colors)
    if positions.shape[1:] != (3,) or (paint is not None and paint.shape != positions.shape):
        raise InputError(
            f"Points and their colours must both have shape [P, 3], got {list(positions.shape)}"
            f"{'' if paint is None else f' and {list(paint.shape)}'}."
        )
    rows = _distinct_rows(positions)
    if len(rows) < 2:
        raise InputError(
            "Splats take their size from the gaps between points; give two or more distinct ones."
        )
    middle = np.median(positions[rows], axis=0).round()
    origin = middle if np.abs(middle).max() > FAR_FROM_ZERO else np.zeros(3)
    means = positions[rows] - origin
    axes, deviations = _discs(means)
    if paint is None:
        shades = _DARKEST + _CONTRAST * (axes[:, :, 2] @ torch.tensor(_LIGHT)).abs()
        rgb = shades[:, None].expand(-1, 3)
    else:
        rgb = torch.from_numpy(paint[rows] / (255 if paint.dtype == np.uint8 else 1)).float()
    x, y, z = origin.tolist()
    return Gaussians(
        torch.from_numpy(means).float(),
        deviations.log(),
        quaternion_from_matrix(axes),
        torch.full((len(rows),), OPACITY_LOGIT),
        sh_from_colors(rgb.nan_to_num(0.5).clamp(0, 1)),
        (x, y, z),
    )


def _array(values: np.ndarray | Tensor) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)


def _distinct_rows(positions: np.ndarray) -> np.ndarray:
    """The first row of each finite position, in their own order."""
    rows = np.flatnonzero(np.isfinite(positions).all(axis=1))
    rows = rows[np.lexsort(positions[rows].T)]
    return np.sort(rows[np.diff(positions[rows], axis=0, prepend=np.nan).any(axis=1)])


class _Fit(NamedTuple):
    axes: Tensor  # [P, 3, 3] rotations whose last column is the normal
    widths: Tensor  # [P] standard deviations in the plane
    depths: Tensor  # [P] those of the neighbours across it
    in_line: Tensor  # [P] bool
    neighbours: Tensor  # [P, K] int32


def _discs(means: np.ndarray) -> tuple[Tensor, Tensor]:
    """Rotations [P, 3, 3] and standard deviations [P, 3].

    A scanner's points can be far closer along its lines than across them. Thinned, they show the next line.
    """
    axes, widths, depths, in_line, neighbours = _fit(means, means)
    for share in _THINNINGS:
        rows = in_line.nonzero()[:, 0]
        if len(rows) and len(means) > share * NEIGHBOURS:
            fewer = np.random.default_rng(share).choice(means, len(means) // share, replace=False)
            again = _fit(means[rows.numpy()], fewer)
            for column, values in zip((axes, widths, depths, in_line), again, strict=False):
                column[rows[~again.in_line]] = values[~again.in_line]
    rank = (neighbours.shape[1] + 4) // 5
    usual = torch.cat([widths[some].kthvalue(rank).values for some in neighbours.split(_POINTS_AT_ONCE)])
    widths = widths.minimum(STRAY * usual).clamp_min(1e-30)
    return axes, torch.stack([widths, widths, depths.clamp(THICKNESS * widths, widths)], dim=1)


def _fit(points: np.ndarray, cloud: np.ndarray) -> _Fit:
    """A plane through the nearest of `cloud` to each of `points`."""
    from scipy.spatial import KDTree

    tree, count, parts = KDTree(cloud, balanced_tree=False), min(NEIGHBOURS + 1, len(cloud)), []
    for some in np.split(points, range(_POINTS_AT_ONCE, len(points), _POINTS_AT_ONCE)):
        distances, found = tree.query(some, count, workers=torch.get_num_threads())
        offsets = torch.from_numpy((cloud[found] - some[:, None]) / distances[:, -1:, None]).float()
        centered = offsets - offsets.mean(dim=1, keepdim=True)
        variances, principal = torch.linalg.eigh(centered.mT @ centered / count)
        plane, unit = principal[..., 1:], torch.from_numpy(distances[:, -1]).float()
        parts.append(
            _Fit(
                torch.cat([plane, torch.linalg.cross(*plane.unbind(-1))[..., None]], dim=-1),
                COVER * unit * _cell_radii(offsets, plane),
                unit * variances[:, 0].clamp_min(0).sqrt(),
                variances[:, 1] < _IN_LINE * variances[:, 2],
                torch.from_numpy(found).int(),
            )
        )
    return _Fit(*map(torch.cat, zip(*parts, strict=True)))


def _cell_radii(offsets: Tensor, plane: Tensor) -> Tensor:
    """[P] how far the part of its `plane` [P, 3, 2] extends that is nearer to a point than to any neighbour.

    `offsets` [P, K, 3] lead to the neighbours, the farthest at distance 1. Along a direction d, the cell ends at
    the least |n|^2 / (2 n.d). At the surface's rim it never ends, and the other directions give its size.
    """
    angles = torch.arange(_DIRECTIONS) * (2 * torch.pi / _DIRECTIONS)
    directions = plane @ torch.stack([angles.cos(), angles.sin()])
    inverted = 2 * offsets / offsets.square().sum(dim=-1, keepdim=True).clamp_min(1e-12)
    extents = 1 / (inverted @ directions).amax(dim=1).clamp_min(1e-6)
    longest = extents.amax(dim=1)
    return longest.where(longest <= 1, extents.median(dim=1).values.clamp_max(0.5))
