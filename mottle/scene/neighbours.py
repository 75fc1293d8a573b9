"""Who is near whom: distances to neighbours, and an order that keeps neighbours together."""

import torch
from torch import Tensor


def neighbour_spacing(points: Tensor, neighbours: int = 3) -> Tensor:
    """[N] root-mean-square distance from each point to its nearest others; zero for a lone point."""
    from scipy.spatial import KDTree

    neighbours = min(neighbours, len(points) - 1)
    if neighbours < 1:
        return points.new_zeros(len(points))
    on_host = points.detach().cpu().numpy()
    distances, _ = KDTree(on_host).query(on_host, k=neighbours + 1, workers=-1)
    return torch.from_numpy(distances[:, 1:]).square().mean(dim=1).sqrt().to(points)


def morton_order(points: Tensor) -> Tensor:
    """[N] the permutation that puts finite `points` [N, 3] along a Z-order curve."""
    if len(points) == 0:
        return points.new_zeros(0, dtype=torch.int64)
    low = points.amin(dim=0)
    side = (points.amax(dim=0) - low).max().clamp_min(1e-30)
    bits = ((points - low) / side * (2**21 - 1)).long()
    # Spread each coordinate's 21 bits out to every third place.
    for shift, mask in (
        (32, 0x001F00000000FFFF),
        (16, 0x001F0000FF0000FF),
        (8, 0x100F00F00F00F00F),
        (4, 0x10C30C30C30C30C3),
        (2, 0x1249249249249249),
    ):
        bits = (bits | bits << shift) & mask
    return (bits[:, 0] | bits[:, 1] << 1 | bits[:, 2] << 2).argsort(stable=True)
