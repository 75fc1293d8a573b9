"""Who is near whom: distances to neighbours, and an order that keeps neighbours together."""

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians

_NEIGHBOURS = 3
_WINDOW = 6  # places along the curve, to each side
_CURVES = 3
_FRAMES_TOGETHER = 2


def neighbour_spacing(points: Tensor) -> Tensor:
    """[N] root-mean-square distance from each point to its three nearest others; zero for a lone point.

    It runs on the points' device, and looks only along a few Z-order curves, so it errs on the large side.
    """
    count = len(points)
    if count < 2:
        return points.new_zeros(count)
    window, least, turned = min(_WINDOW, count - 1), points.new_full((count,), torch.inf), points
    for _ in range(_CURVES):
        order = morton_order(turned)
        along, squares = points[order], points.new_full((count, 2 * window), torch.inf)
        for gap in range(1, window + 1):
            apart = (along[gap:] - along[:-gap]).square().sum(dim=1)
            squares[gap:, gap - 1] = squares[:-gap, -gap] = apart
        nearest = squares.topk(min(_NEIGHBOURS, window), largest=False, sorted=False).values
        least[order] = least[order].minimum(nearest.mean(dim=1))
        x, y, z = turned.unbind(1)  # so that the next curve has its jumps elsewhere
        turned = torch.stack([0.8 * y + 0.6 * z, 0.8 * z - 0.6 * y, x], dim=1)
    return least.sqrt()


def drawing_order(gaussians: Gaussians, rows: Tensor | slice = slice(None)) -> Tensor:
    """The permutation of `rows` that keeps neighbours in space, and in time, together. Still ones lead."""
    order = morton_order(gaussians.means[rows])
    if gaussians.motion is None:
        return order
    periods = (gaussians.moves.times / (_FRAMES_TOGETHER * gaussians.clip.interval)).floor()
    return order[periods.where(~gaussians.still_rows(), -torch.inf)[rows][order].argsort(stable=True)]


def morton_order(points: Tensor) -> Tensor:
    """[N] the permutation that puts `points` [N, 3] along a Z-order curve."""
    if len(points) == 0:
        return points.new_zeros(0, dtype=torch.int64)
    return _morton_codes(points).argsort(stable=True)


def _morton_codes(points: Tensor) -> Tensor:
    """It works in place where it can, since densification's peak of memory would be here."""
    points = points.detach().nan_to_num(0, 0, 0)
    low = points.amin(dim=0)
    side = (points.amax(dim=0) - low).max().clamp_min(1e-30)
    bits = points.sub_(low).div_(side).mul_(2**21 - 1).long()
    del points
    # Spread each coordinate's 21 bits out to every third place.
    for shift, mask in (
        (32, 0x001F00000000FFFF),
        (16, 0x001F0000FF0000FF),
        (8, 0x100F00F00F00F00F),
        (4, 0x10C30C30C30C30C3),
        (2, 0x1249249249249249),
    ):
        bits.bitwise_or_(bits << shift).bitwise_and_(mask)
    return bits[:, 0] | bits[:, 1] << 1 | bits[:, 2] << 2
