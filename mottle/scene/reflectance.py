"""What all Gaussians share in a scene that was captured under a moving light. relighting/lobes.py shades with it."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from mottle.errors import InputError

LOBES, LATENT, OCTAVES = 8, 6, 4
ENCODED = 3 * (1 + 2 * OCTAVES)
_INPUTS = (
    2 + 3 + 3 + LATENT + ENCODED
)  # shadow and cosine, the direction to the light, the normal, and the position

# The sizes of the layers. A layer is a matrix with its biases as one more column. The first also reads the encoded
# direction from the scene's centre to the light, which is the same for every Gaussian.
NETWORKS = {"shadow": (_INPUTS + ENCODED, 32, 32, 32, 1), "residual": (_INPUTS + ENCODED, 48, 48, 3)}
LAYERS = [(name, after, before + 1) for name, sizes in NETWORKS.items() for before, after in pairwise(sizes)]
NETWORK_WEIGHTS = sum(rows * columns for _, rows, columns in LAYERS)


@dataclass(frozen=True, eq=False)
class Reflectance:
    lobes: Tensor  # [LOBES, 3] the log of each one's two widths in radians, and its turn about the normal
    networks: Tensor  # [NETWORK_WEIGHTS] in the order of LAYERS, or empty if the light was at the camera
    placing: (
        Tensor  # [3, 4] a similarity, from the scene's positions to where its subject fills the unit ball
    )
    intensity: float  # in those units, of a lamp whose intensity the capture gives as 1
    shadow_size: int  # the side of the light's picture that the networks were trained with

    def __post_init__(self) -> None:
        shapes = self.lobes.shape, self.placing.shape
        if shapes != ((LOBES, 3), (3, 4)) or self.networks.shape not in ((0,), (NETWORK_WEIGHTS,)):
            raise InputError("These are not the lobes and networks of a scene; take them from a trained one.")
        if not (
            0 < self.intensity < math.inf and 0 < self.shadow_size <= 8192 and self.placing[:, :3].det() > 0
        ):
            raise InputError("The intensity, shadow size or placing of a scene's reflectance is impossible.")

    @property
    def scale(self) -> float:
        """Of the placing."""
        return float(self.placing[0, :3].norm())

    def moved(self, old_from_new: Tensor) -> "Reflectance":
        """For a scene whose positions moved by the inverse of `old_from_new` [4, 4]."""
        return replace(self, placing=(self.placing.to(old_from_new) @ old_from_new).to(self.placing))

    def packed(self) -> Tensor:
        """All of it as float32 on the CPU, for a file."""
        parts = torch.tensor([self.intensity, self.shadow_size]), self.placing, self.lobes, self.networks
        return torch.cat([each.detach().float().cpu().flatten() for each in parts])

    @staticmethod
    def unpacked(values: Tensor) -> "Reflectance":
        sizes = [1, 1, 12, 3 * LOBES]
        if len(values) < sum(sizes) or not values.isfinite().all():
            raise InputError("A scene's reflectance has too few values, or some that are not finite.")
        intensity, size, placing, lobes, networks = values.split([*sizes, len(values) - sum(sizes)])
        return Reflectance(lobes.view(LOBES, 3), networks, placing.view(3, 4), float(intensity), int(size))
