"""From Gaussians bound to control points to an ordinary moving scene."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import FOREVER, LASTING, Clip
from mottle.scene.rotations import multiply_quaternions
from mottle.training.features.deformation.attributes import HOME, MOBILITY, MOVES, MovingRows
from mottle.training.features.deformation.control_points import ControlPoints
from mottle.training.features.deformation.skinning import turning_matrices


def baked(bound: Gaussians, control_points: ControlPoints, clip: Clip) -> Gaussians:
    """Row for row. At every time it is the scene that a step would draw."""
    moving, basis = MovingRows.of(bound), control_points.keyframes.basis
    means, rotations, motion = bound.means.clone(), bound.rotations.clone(), basis.still(bound.means)
    if len(moving.homes):
        binding, rows = control_points.bind(moving.homes), moving.rows

        def carried(matrices: Tensor, vectors: Tensor) -> Tensor:
            """[M, terms * C] from the control points' [C, 4, terms, A]."""
            return binding.transform(
                matrices.permute(3, 1, 2, 0).flatten(2), moving.mobility[:, None] * vectors
            )

        for_travel, for_turning = control_points.keyframes.coefficients(control_points.key_poses())
        travel = carried(for_travel[:12].unflatten(0, (3, 4)), pad(bound.means[rows], (0, 1), value=1.0))
        turning = carried(turning_matrices(for_turning), bound.rotations[rows])
        if control_points.field_weights is not None:
            shifts, turns = (
                each.permute(2, 1, 0) * moving.mobility[:, None, None]
                for each in control_points.field_coefficients(moving.homes)
            )
            travel += shifts.flatten(1)
            turning += multiply_quaternions(pad(turns, (1, 0)), bound.rotations[rows, None]).flatten(1)
        means[rows] += travel[:, :3]
        rotations[rows] += turning[:, :4]
        motion[rows, 1] = torch.where(moving.mobility > 0, LASTING, FOREVER)
        motion[rows, 2 : 2 + 3 * basis.terms], motion[rows, 2 + 3 * basis.terms :] = (
            travel[:, 3:],
            turning[:, 4:],
        )
    attributes = {
        name: each for name, each in bound.attributes.items() if name not in (MOVES, MOBILITY, HOME)
    }
    return replace(
        bound, attributes=attributes, means=means, rotations=rotations, motion=motion, basis=basis, clip=clip
    )
