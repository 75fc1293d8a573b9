"""The attributes that bind each Gaussian to the control points. Only baking turns them into motion."""

from typing import NamedTuple

from torch import Tensor

from mottle.scene.gaussians import Gaussians

MOVES = "deformation_moves"  # 1, or 0 once the Gaussian has been found to be still
MOBILITY = "deformation_mobility"  # the share of its control points' motion that it takes, from 0 to 1
HOME = "deformation_home"  # [3] where it was when its skinning weights were chosen


class MovingRows(NamedTuple):
    rows: Tensor  # [M]
    mobility: Tensor  # [M], a copy
    homes: Tensor  # [M, 3], a copy

    @staticmethod
    def of(gaussians: Gaussians) -> "MovingRows":
        rows = gaussians.attributes[MOVES].nonzero()[:, 0]
        return MovingRows(rows, gaussians.attributes[MOBILITY][rows], gaussians.attributes[HOME][rows])


def with_attributes(static: Gaussians, moves: Tensor) -> Gaussians:
    """The rows where `moves` [N] is True are fully mobile."""
    return static.with_columns({MOVES: moves.float(), MOBILITY: moves.float(), HOME: static.means.clone()})
