"""The plane that three clicks on the ground stand for. All tensors are float64."""

import torch
from torch import Tensor
from torch.linalg import cross

from mottle.errors import InputError
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import as_float64

LEAST_WIDTH = 0.05  # of the triangle, as a share of its length
REACH = 1.5  # times as far from its middle as the farthest corner
BANDS = (0.1, 0.06, 0.03, 0.015)  # of that length: how far from the last plane a Gaussian still counts
ROUNDS = 4  # in each band
FEWEST = 30
LEAST_COSINE = 0.966  # 15 degrees; a fit that is farther from the clicks has found something else
SAMPLE_SIZE = 200_000


def ground_normal(points: Tensor, gaussians: Gaussians) -> Tensor:
    """[3] unit, of either sign, for `points` [3, 3] in the world.

    A trained ground is rough, so a plane is fitted to the Gaussians near that of the points, if there are some.
    """
    sides = points - points.roll(1, dims=0)
    normal, length = cross(sides[0], sides[1]), float(sides.norm(dim=1).max())
    if not normal.norm() > LEAST_WIDTH * length**2:
        raise InputError("Those three points lie almost in a line. Click the corners of a wide triangle.")
    center, clicked = points.mean(dim=0), normal / normal.norm()
    sample = gaussians[:: len(gaussians) // SAMPLE_SIZE + 1]
    means, opacities = as_float64(sample.means) + as_float64(sample.origin), as_float64(sample.opacities)
    near = ((means - center).norm(dim=1) < REACH * (points - center).norm(dim=1).max()) & (opacities > 0)
    offsets, opacities = (means[near] - center) / length, opacities[near]
    # A wide band mends a bad click, but can be led astray by what stands on the ground. So each is tried first.
    fits = [_fit(offsets, opacities, clicked, BANDS[first:]) for first in range(len(BANDS))]
    fits = [(support, normal) for support, normal in fits if abs(normal @ clicked) > LEAST_COSINE]
    return max(fits, key=lambda fit: fit[0], default=(0.0, clicked))[1]


def _fit(points: Tensor, opacities: Tensor, start: Tensor, bands: tuple[float, ...]) -> tuple[float, Tensor]:
    """A plane, begun through zero and fitted with Tukey's weights: the opacity in its last band, and its normal."""
    center, normal = points.new_zeros(3), start
    for band in sorted(ROUNDS * bands, reverse=True):
        closeness = (1 - ((points - center) @ normal / band).square()).clamp_min(0)
        if (closeness > 0).sum() < FEWEST:
            return 0.0, start
        weights = (opacities * closeness.square())[:, None]
        center = (weights * points).sum(dim=0) / weights.sum()
        normal = torch.linalg.eigh((weights * (points - center)).T @ (points - center)).eigenvectors[:, 0]
    return float(weights.sum()), normal
