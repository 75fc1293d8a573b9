"""What ties each Gaussian to the anchors.

It is kept in the state's `motion` column, so that it follows the rows through splitting, sorting and checkpoints.
A still row is still there too, and sorts first. Any other holds its mobility in place of a lifetime, and its
home in place of a velocity; only baking makes motion of those.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import LINEAR, Clip

MOBILITY = slice(1, 2)  # of the column


class Ties(NamedTuple):
    """Of the rows that follow the still ones, in the scene's own memory."""

    rows: slice
    mobility: Tensor  # [M] the share of its anchors' motion that a Gaussian takes, from 0 to 1
    homes: Tensor  # [M, 3] where it was when its anchors were chosen

    @staticmethod
    def of(tied: Gaussians) -> "Ties":
        rows = slice(int(tied.still_rows().cumprod(dim=0).sum()), len(tied))
        _, mobility, homes, _ = tied[rows].moves
        return Ties(rows, mobility, homes[:, 0])


def tie(static: Gaussians, still: Tensor | None = None) -> Gaussians:
    """With the `still` [N] rows first, and the others fully mobile."""
    still = torch.zeros_like(static.opacity_logits, dtype=torch.bool) if still is None else still
    tied = replace(static, motion=LINEAR.still(static.means), basis=LINEAR, clip=Clip())
    _, mobility, homes, _ = tied.moves
    mobility[~still], homes[~still, 0] = 1, static.means[~still]
    return tied[stills_first(tied)]


def stills_first(tied: Gaussians) -> Tensor:
    return torch.argsort((~tied.still_rows()).byte(), stable=True)
