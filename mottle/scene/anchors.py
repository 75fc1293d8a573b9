"""Anchors: features that neighbouring Gaussians share, and one network that decodes them into view-dependent colour.

A Gaussian keeps its shape and its base colour, the number of its anchor, and a short code of its own. From the anchor's
features, that code and the base colour, the network gives the 15 higher harmonics of red, green and blue. They do not
depend on the camera, so the decoded scene is an ordinary one, and loses nothing.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import linear

from mottle.errors import InputError
from mottle.scene.gaussians import Gaussians

ANCHOR = "anchor"  # the attribute with a Gaussian's row among the features. Row 0 stands for none
CODE = "anchor_code"
FEATURES, CODE_VALUES = 20, 2
INPUTS, WIDTH, OUTPUTS = FEATURES + CODE_VALUES + 3, 64, 45
WEIGHTS = WIDTH * (INPUTS + 1) + OUTPUTS * (WIDTH + 1)
GAIN = 0.1  # of the network's outputs
_ROWS_AT_ONCE = {"cpu": 2**13, "cuda": 2**20}


def network_inputs(features: Tensor, rows: Tensor, bound: Gaussians) -> Tensor:
    """[N, INPUTS], for the anchors in `rows` [N]. The base colour takes no gradient from it."""
    own = bound.attributes[CODE], bound.sh[:, 0].detach().nan_to_num(0, 0, 0)
    return torch.cat([features.index_select(0, rows), *own], dim=1)


@dataclass(frozen=True, eq=False)
class Anchors:
    features: Tensor  # [A, FEATURES]
    weights: Tensor  # [WEIGHTS]: the matrix and the biases of a hidden layer with ReLU, and then of the last

    def __post_init__(self) -> None:
        if (
            self.features.shape[1:] != (FEATURES,)
            or not len(self.features)
            or self.weights.shape != (WEIGHTS,)
        ):
            raise InputError(f"Anchors have features [A, {FEATURES}] and weights [{WEIGHTS}].")

    def decoded(self, bound: Gaussians) -> Gaussians:
        """The plain scene of degree 3, row for row, from one of degree 0 with the two attributes."""
        features, sh = self.features.to(bound.means), bound.sh.new_empty(len(bound), 16, 3)
        sizes, at_once = [WIDTH * INPUTS, WIDTH, OUTPUTS * WIDTH, OUTPUTS], _ROWS_AT_ONCE[bound.device.type]
        first, first_biases, last, last_biases = self.weights.to(bound.means).split_with_sizes(sizes)
        sh[:, :1] = bound.sh
        for start in range(0, len(bound), at_once):
            part = bound[start : start + at_once]
            rows = part.attributes[ANCHOR].long()
            hidden = linear(network_inputs(features, rows, part), first.view(WIDTH, -1), first_biases).relu_()
            higher = linear(hidden, last.view(OUTPUTS, -1), last_biases).mul_(GAIN * (rows[:, None] > 0))
            sh[start : start + at_once, 1:] = higher.view(-1, 3, 15).mT
        attributes = {name: each for name, each in bound.attributes.items() if name not in (ANCHOR, CODE)}
        return replace(bound, sh=sh, attributes=attributes)

    def used_by(self, bound: Gaussians) -> tuple["Anchors", Gaussians]:
        """Both without the anchors that no Gaussian has."""
        numbers = bound.attributes[ANCHOR]
        used, rows = torch.cat([numbers.new_zeros(1), numbers]).long().unique(return_inverse=True)
        kept = replace(self, features=self.features.to(numbers.device)[used])
        return kept, bound.with_columns({ANCHOR: rows[1:].to(numbers)})
