"""What coordinates alone say about a place on the Earth. Positions are [3] float64, on the CPU."""

import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import normalize

_SEMI_AXES = torch.tensor([6378137.0, 6378137.0, 6356752.3142], dtype=torch.float64)  # WGS 84, in metres
_HIGHEST = 1e4  # metres above or below the ellipsoid
_POLAR = 6.3e6  # metres from the equator's plane, at about 82 degrees of latitude


def is_geocentric(position: Tensor) -> bool:
    """Whether it lies on the Earth's surface, if it is measured from the Earth's centre.

    Map coordinates can have that length too. They would then stand for a point near a pole, or on the equator
    in the Indian Ocean, so those two are not taken for geocentric.
    """
    x, y, z = position.tolist()
    height = (float((position / _SEMI_AXES).norm()) - 1) * float(_SEMI_AXES[0])
    return abs(height) < _HIGHEST and abs(z) < _POLAR and not (abs(z) < _HIGHEST and 0 < x < y)


def is_projected(position: Tensor) -> bool:
    """Whether it looks like an easting, a northing and a height on a map grid such as UTM."""
    x, y, z = position.abs().tolist()
    return min(x, y) > _HIGHEST > z and not is_geocentric(position)


def east_north_up(position: Tensor) -> Tensor:
    """[3, 3] whose rows are those three directions at a geocentric position."""
    up = normalize(position / _SEMI_AXES**2 * _SEMI_AXES[0], dim=0)
    east = normalize(cross(up.new_tensor([0, 0, 1]), up), dim=0)
    return torch.stack([east, cross(up, east), up])
