"""Position, size and orientation as columns.

Scales are sorted. The axis whose scale stands apart is the pole: a needle's length, or a disc's normal.
An orientation is a swing that brings z to the pole and a twist about it, which often hardly matters and
then takes large steps. The centre is an offset from the middle of its cell along the Gaussian's own axes,
so it is placed finely across a thin one and coarsely along it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mottle.formats.codec import fixed
from mottle.formats.codec.columns import Column, Known
from mottle.formats.codec.fixed import ONE
from mottle.formats.codec.octree import DEPTH, Cells
from mottle.scene.rotations import matrix_from_quaternion

OFFSET_UNIT = 2**14  # per side of a cell
TANGENT_UNIT = 4 * ONE  # angles are stored as tan(angle / 4), so about ONE per radian

SCALE_NAMES = ("long", "middle", "short")
_SHAPE = ("weight", *SCALE_NAMES)
_TURNING = (*_SHAPE, "needle", "wide gap", "narrow gap")

WEIGHT = Column("weight")  # half the log2 of how much the Gaussian matters; it only informs the models
SCALES = tuple(Column(name, _SHAPE[: 1 + axis], _SHAPE[: 1 + axis]) for axis, name in enumerate(SCALE_NAMES))
SWINGS = Column("swing x", _TURNING, smooth=False), Column("swing y", _TURNING, smooth=False)
TWIST = Column("twist", _TURNING, smooth=False)
OFFSETS = tuple(Column(f"{name} offset", _SHAPE, smooth=False) for name in SCALE_NAMES)


class Cube(NamedTuple):
    """The root of the octree."""

    corner: tuple[float, float, float]
    side: float

    @staticmethod
    def around(points: Tensor) -> "Cube":
        low, high = points.double().aminmax(dim=0)
        x, y, z = low.tolist()
        return Cube((x, y, z), float((high - low).max()) or 1.0)


def add_gaps(known: Known) -> None:
    """Derive from the decoded scales the features that tell how much an orientation matters."""
    long, middle, short = (known.values[name] for name in SCALE_NAMES)
    first, second = (long - middle).abs_(), (middle - short).abs_()
    known.values["needle"] = (first > second).int() * ONE
    known.values["wide gap"] = fixed.log2(torch.maximum(first, second) + ONE // 8)
    known.values["narrow gap"] = fixed.log2(torch.minimum(first, second) + ONE // 8)


def pole_last(known: Known, by_size: list[Tensor]) -> list[Tensor]:
    """Three values [N, ...] for the long, middle and short axis, reordered for the Gaussian's x, y and z."""
    needles = (known.values["needle"] > 0).view(-1, *[1] * (by_size[0].ndim - 1))
    return [torch.where(needles, by_size[(axis + 1) % 3], by_size[axis]) for axis in range(3)]


def longest_first(known: Known, by_axis: list[Tensor]) -> list[Tensor]:
    """The inverse of `pole_last`."""
    return pole_last(known, pole_last(known, by_axis))


def swing_to(poles: Tensor) -> tuple[Tensor, Tensor]:
    """The two swing columns for unit `poles` [N, 3]. A pole and its opposite are the same axis."""
    x, y, z = torch.where(poles[:, 2:] < 0, -poles, poles).unbind(dim=1)
    scale = TANGENT_UNIT / (1 + z + (2 + 2 * z).sqrt())
    return -y * scale, x * scale


def twist_to(known: Known, x_axes: Tensor) -> Tensor:
    """The twist column that brings x nearest to `x_axes` [N, 3], after the swing as it was decoded."""
    swung = matrix_from_quaternion(rotations(known, twisted=False))
    along, across, _ = (swung * x_axes[:, :, None]).sum(dim=1).unbind(dim=1)
    angles = torch.atan2(across.where(along >= 0, -across), along.abs())
    return TANGENT_UNIT * (angles / 4).tan()


def offsets_to(known: Known, cells: Cells, cube: Cube, means: Tensor) -> list[Tensor]:
    centers, sides = cell_boxes(cells, cube)
    in_world = ((means - centers) / sides[:, None] * OFFSET_UNIT).float()
    in_own_frame = (matrix_from_quaternion(rotations(known)) * in_world[:, :, None]).sum(dim=1)
    return longest_first(known, list(in_own_frame.unbind(dim=1)))


def cell_boxes(cells: Cells, cube: Cube) -> tuple[Tensor, Tensor]:
    """Centres [N, 3] and sides [N] in the scene's units, in float64."""
    sides = torch.tensor([cube.side / 2**depth for depth in range(DEPTH + 1)], dtype=torch.float64)
    centers = cells.centers.double() * (cube.side / 2 ** (DEPTH + 1))
    return centers.add_(centers.new_tensor(cube.corner)), sides.to(centers.device).index_select(
        0, cells.depths
    )


# The rest rebuilds floats with single additions, multiplications and divisions, which round alike everywhere.


def log_scales(known: Known) -> Tensor:
    return torch.stack(pole_last(known, [known.values[name] for name in SCALE_NAMES]), dim=1).float() / ONE


def rotations(known: Known, *, twisted: bool = True) -> Tensor:
    """[N, 4] unit quaternions: (1 - a^2 - b^2, 2a, 2b, 0) times (1 - t^2, 0, 0, 2t), over their lengths."""
    a, b = (known.values[column.name].float() / TANGENT_UNIT for column in SWINGS)
    t = known.values[TWIST.name].float() / TANGENT_UNIT if twisted else torch.zeros_like(a)
    swing2, twist2 = a * a + b * b, t * t
    length = (1 + swing2) * (1 + twist2)
    w, x, y, cosine, sine = 1 - swing2, 2 * a, 2 * b, (1 - twist2) / length, 2 * t / length
    return torch.stack([w * cosine, x * cosine + y * sine, y * cosine - x * sine, w * sine], dim=1)


def means(known: Known, cells: Cells, cube: Cube, quaternions: Tensor) -> Tensor:
    offsets = [known.values[column.name] for column in OFFSETS]
    own = [offset.float() / OFFSET_UNIT for offset in pole_last(known, offsets)]
    w, *axis = quaternions.T.contiguous()
    twice = [2 * part for part in cross(axis, own)]
    turned = [v + w * t + c for v, t, c in zip(own, twice, cross(axis, twice), strict=True)]
    centers, sides = cell_boxes(cells, cube)
    return centers.add_(torch.stack(turned, dim=1).double().mul_(sides[:, None])).float()


def cross(a: list[Tensor], b: list[Tensor]) -> list[Tensor]:
    return [a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3] for i in range(3)]
