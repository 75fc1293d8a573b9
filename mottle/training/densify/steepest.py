"""Steepest splitting (SteepGS, Wang et al. 2025): split only where, and as, that lowers the loss.

Two half-Gaussians at +-e v change the loss by e^2 v.S.v / 2, where S is the splitting matrix. So a split helps
only if S has a negative eigenvalue, and most along its eigenvector. S is measured in the Gaussian's own
standard deviations, which frees the threshold from the unit of length.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.training.densify.classic import SHRINKING, Classic
from mottle.training.densify.strategy import Densification, in_world


@dataclass(frozen=True)
class Steepest(Classic):
    least_gain: float = 1.5e-4  # over the photos' size; in that form it keeps step with `least_slope`
    child_offset: float = 0.7  # standard deviations

    def worth_splitting(self, split_means: Tensor, event: Densification) -> Tensor:
        return lowest_eigenpair(split_means[:, 1:7])[0] < -self.least_gain / event.scene.size

    def split(
        self, parents: Gaussians, large: Tensor, split_means: Tensor, event: Densification
    ) -> tuple[Gaussians, Gaussians]:
        offsets = in_world(parents, self.child_offset * lowest_eigenpair(split_means[:, 1:7])[1])
        halved = (1 - (1 - parents.opacities).sqrt()).logit(eps=1e-6)  # two of these blend to the parent's
        child = replace(
            parents,
            log_scales=parents.log_scales - SHRINKING * large[:, None],
            opacity_logits=parents.opacity_logits.where(large, halved),
        )
        return replace(child, means=parents.means + offsets), replace(child, means=parents.means - offsets)


def lowest_eigenpair(entries: Tensor) -> tuple[Tensor, Tensor]:
    """Values [N] and unit vectors [N, 3] of symmetric matrices, given as (xx, xy, xz, yy, yz, zz).

    In closed form: on a GPU, `torch.linalg.eigh` needs far more workspace than these matrices take.
    """
    size = entries.abs().amax(dim=1).double().clamp_min(1e-300)
    matrices = (entries / size[:, None])[:, [0, 1, 2, 1, 3, 4, 2, 4, 5]].view(-1, 3, 3)
    unit = torch.eye(3).to(matrices)
    mean = matrices.diagonal(dim1=1, dim2=2).mean(dim=1)
    centred = matrices - mean[:, None, None] * unit
    spread = (centred.square().sum(dim=(1, 2)) / 6).sqrt().clamp_min(1e-30)
    x, y, z = (centred / spread[:, None, None]).unbind(1)
    angle = ((x * torch.linalg.cross(y, z)).sum(dim=1) / 2).clamp(-1, 1).acos() / 3
    value = mean + 2 * spread * (angle + 2 * torch.pi / 3).cos()

    # Just below the eigenvalue, every row of the adjugate lies in its eigenspace, also if it is repeated.
    shifted = matrices - (value - 1e-6)[:, None, None] * unit
    adjugate = torch.linalg.cross(shifted.roll(-1, dims=1), shifted.roll(-2, dims=1))
    vector = adjugate.take_along_dim(adjugate.norm(dim=2).argmax(dim=1)[:, None, None], dim=1)[:, 0]
    return (value * size).to(entries), (vector / vector.norm(dim=1, keepdim=True)).to(entries)
