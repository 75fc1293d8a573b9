"""From Gaussians tied to anchors to an ordinary moving scene."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import FOREVER, LASTING, Clip
from mottle.training.anchored.skeleton import Skeleton
from mottle.training.anchored.skinning import turning_matrices
from mottle.training.anchored.ties import Ties


def baked(tied: Gaussians, skeleton: Skeleton, clip: Clip) -> Gaussians:
    """Row for row. At every time it is the scene that a step would draw."""
    ties, basis = Ties.of(tied), skeleton.keyframes.basis
    means, rotations, motion = tied.means.clone(), tied.rotations.clone(), basis.still(tied.means)
    if len(ties.homes):
        binding, rows = skeleton.bind(ties.homes), ties.rows

        def carried(matrices: Tensor, vectors: Tensor) -> Tensor:
            """[M, terms * C] from the anchors' [C, 4, terms, A]."""
            return binding.transform(
                matrices.permute(3, 1, 2, 0).flatten(2), ties.mobility[:, None] * vectors
            )

        for_travel, for_turning = skeleton.keyframes.coefficients(skeleton.key_poses())
        travel = carried(for_travel[:12].unflatten(0, (3, 4)), pad(tied.means[rows], (0, 1), value=1.0))
        turning = carried(turning_matrices(for_turning), tied.rotations[rows])
        means[rows] += travel[:, :3]
        rotations[rows] += turning[:, :4]
        motion[rows, 1] = torch.where(ties.mobility > 0, LASTING, FOREVER)
        motion[rows, 2 : 2 + 3 * basis.terms], motion[rows, 2 + 3 * basis.terms :] = (
            travel[:, 3:],
            turning[:, 4:],
        )
    return replace(tied, means=means, rotations=rotations, motion=motion, basis=basis, clip=clip)
