"""Graph-spectral pruning, after SUNDAE (Yang et al. 2024). It needs no views."""

import torch
from torch import Tensor

NEIGHBOURS = 8


def high_pass(points: Tensor) -> Tensor:
    """[N] how far each of `points` [N, 3] lies from the weighted mean of its nearest neighbours.

    That is the graph's Haar-like high-pass filter: zero inside an even surface, large at edges and outliers.
    """
    from scipy.spatial import KDTree

    neighbours = min(NEIGHBOURS, len(points) - 1)
    if neighbours < 1:
        return points.new_zeros(len(points))
    on_host = points.detach().cpu().numpy()
    found = KDTree(on_host).query(on_host, list(range(2, neighbours + 2)), workers=-1)
    distances, rows = (torch.from_numpy(part).to(points.device) for part in found)
    # Each point has its own bandwidth, as a scene's density spans orders of magnitude.
    weights = (-(distances / distances.mean(dim=1, keepdim=True).clamp_min(1e-30)).square() / 2).softmax(
        dim=1
    )
    return (weights[..., None] * (points[rows] - points[:, None])).sum(dim=1).norm(dim=1).to(points)


def spectral_scores(points: Tensor) -> Tensor:
    """[N] scores of which the highest k are half the strongest responses and half the weakest."""
    ranks = high_pass(points).argsort(stable=True).argsort()
    return (4 * ranks - 2 * len(points) + 3).abs()
