"""Anchors: each holds features, which one shared network decodes into a few neighbouring Gaussians.

As in Scaffold-GS (Lu et al. 2024), only the Gaussians' positions are stored beside the features. The network gives
their scales, rotations, opacities and colours. It gives the colours as harmonics and is not told the view, so the
decoded scene is an ordinary one, and loses nothing.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.errors import InputError

GAUSSIANS, FEATURES, WIDTH = 4, 64, 64  # of an anchor, and of the network's hidden layer
# The network's outputs are these columns, each for all the Gaussians of the anchor in turn.
COLUMNS = {"log_scales": (3,), "rotations": (4,), "opacity_logits": (), "sh": (16, 3)}
SIZES = [GAUSSIANS * torch.Size(shape).numel() for shape in COLUMNS.values()]
OUTPUTS = sum(SIZES)
WEIGHTS = (FEATURES + 1) * WIDTH + (FEATURES + WIDTH) * OUTPUTS


class Network(NamedTuple):
    """The last layer reads both the features and the hidden layer, whose last unit is replaced by 1 for a bias."""

    first: Tensor  # [FEATURES, WIDTH]
    biases: Tensor  # [WIDTH]
    last: Tensor  # [FEATURES + WIDTH, OUTPUTS]

    @staticmethod
    def of(weights: Tensor) -> "Network":
        """Views of `weights` [WEIGHTS]."""
        first, biases, last = weights.split_with_sizes(
            [FEATURES * WIDTH, WIDTH, (FEATURES + WIDTH) * OUTPUTS]
        )
        return Network(first.view(FEATURES, WIDTH), biases, last.view(-1, OUTPUTS))

    def packed(self) -> Tensor:
        return torch.cat([each.flatten() for each in self])

    def last_inputs(self, features: Tensor) -> Tensor:
        """[A, FEATURES + WIDTH]"""
        inputs = torch.cat([features, torch.addmm(self.biases, features, self.first).relu_()], dim=1)
        inputs[:, -1].fill_(1)
        return inputs


def columns_of(parts: list[Tensor]) -> dict[str, Tensor]:
    """With a row for each Gaussian, from the outputs split by SIZES."""
    return {name: part.reshape(-1, *COLUMNS[name]) for name, part in zip(COLUMNS, parts, strict=True)}


@dataclass(frozen=True, eq=False)
class Anchors:
    """In a scene, the first GAUSSIANS rows belong to the first anchor, and so on. Any further rows are plain."""

    features: Tensor  # [A, FEATURES]
    weights: Tensor  # [WEIGHTS], see `Network`

    def __post_init__(self) -> None:
        if self.features.shape[1:] != (FEATURES,) or self.weights.shape != (WEIGHTS,):
            raise InputError(f"Anchors have features [A, {FEATURES}] and weights [{WEIGHTS}].")

    @property
    def rows(self) -> int:
        return GAUSSIANS * len(self.features)

    def decoded(self) -> dict[str, Tensor]:
        """All of their Gaussians' columns but the means."""
        network = Network.of(self.weights.to(self.features))
        inputs = network.last_inputs(self.features)
        return columns_of([inputs @ part for part in network.last.split_with_sizes(SIZES, dim=1)])
