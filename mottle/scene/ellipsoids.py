"""Between a Gaussian's covariance and its scales and rotation."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.scene.rotations import matrix_from_quaternion, quaternion_from_matrix

MOST_WIDENING = 1.3  # any more, and what was opaque would spill over its outline

_SWEEPS = 5  # of Jacobi's method, which doubles the correct digits in each
_LEAST_VARIANCE = 1e-14  # of the largest; below it float64 has only rounding left


def covariances(log_scales: Tensor, rotations: Tensor) -> Tensor:
    """[N, 3, 3]"""
    axes = matrix_from_quaternion(rotations) * log_scales.exp()[:, None]
    return (axes[:, :, None] * axes[:, None]).sum(dim=3)


def from_covariances(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Log scales [N, 3] and rotations [N, 4] of float64 `matrices` [N, 3, 3].

    `torch.linalg.eigh` is slow for a million small matrices, and on a GPU takes gigabytes for them.
    """
    cells = {(i, j): matrices[:, i, j].clone() for i in range(3) for j in range(i, 3)}
    axes = list(torch.eye(3).to(matrices)[:, :, None].expand(3, 3, len(matrices)))
    for p, q, r in ((0, 1, 2), (0, 2, 1), (1, 2, 0)) * _SWEEPS:
        shared, (rp, rq) = cells[p, q], ((min(r, each), max(r, each)) for each in (p, q))
        angle = 0.5 * (2 * shared / (cells[q, q] - cells[p, p])).atan().nan_to_num()
        cos, sin, shift = angle.cos(), angle.sin(), angle.tan() * shared
        cells[p, p], cells[q, q], cells[p, q] = cells[p, p] - shift, cells[q, q] + shift, 0 * shared
        cells[rp], cells[rq] = cos * cells[rp] - sin * cells[rq], sin * cells[rp] + cos * cells[rq]
        axes[p], axes[q] = cos * axes[p] - sin * axes[q], sin * axes[p] + cos * axes[q]
    variances = torch.stack([cells[i, i] for i in range(3)], dim=1)
    variances = variances.maximum(_LEAST_VARIANCE * variances.amax(dim=1, keepdim=True))
    return variances.log() / 2, normalize(quaternion_from_matrix(torch.stack(axes).permute(2, 1, 0)), dim=1)


def reaches(log_scales: Tensor, rotations: Tensor) -> Tensor:
    """[N, 3] the standard deviation along each of the world's axes."""
    return (matrix_from_quaternion(rotations) * log_scales.exp()[:, None]).norm(dim=2)


def widened(log_scales: Tensor, opacities: Tensor) -> Tensor:
    """[N, 3] log scales with which an opacity of 1 covers about as much as `opacities` [N] that may exceed it."""
    growth = opacities.clamp(1, MOST_WIDENING**2).log()[:, None] / 2
    shortest, axis = log_scales.min(dim=1, keepdim=True)
    return (log_scales + growth).scatter(1, axis, shortest)
