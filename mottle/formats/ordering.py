"""An order in which Gaussians that are near each other in space are near each other in a file."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def spatial_order(points: Tensor, leaf_size: int) -> Tensor:
    """[N] rows of `points` [N, C] such that each aligned run of `leaf_size` is a cell of a k-d tree.

    A Morton order needs no tree, but its runs straddle jumps, and one far point coarsens its whole grid.
    """
    count = len(points)
    order = torch.arange(count, device=points.device)
    for level in range(((count - 1) // leaf_size).bit_length(), 0, -1):
        size = min(leaf_size << level, count)
        # The last cell is filled up with copies of its last point, which are then sorted to the end.
        filled = torch.cat([order, order[-1:].expand(-count % size)]).view(-1, size)
        cells = points[filled]
        longest = (cells.amax(dim=1) - cells.amin(dim=1)).argmax(dim=1)
        keys = cells.take_along_dim(longest[:, None, None], dim=2).flatten()[:count]
        keys = pad(keys, (0, -count % size), value=torch.inf).view(-1, size)
        order = filled.gather(1, keys.argsort(dim=1, stable=True)).flatten()[:count]
    return order
