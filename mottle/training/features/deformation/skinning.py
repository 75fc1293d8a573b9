"""How anchors carry Gaussians: each blends the poses of its nearest few.

A pose is 16 values, all zero at rest: a [3, 4] matrix that gives the displacement of (x, y, z, 1), and a
quaternion less (1, 0, 0, 0). What it does to a Gaussian is linear in them, so the coefficients of poses in a
basis of time give the coefficients of the Gaussians' motion.

Arithmetic has the rows in the last dimension, where a CPU does it several times faster.
"""

from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from mottle.scene.rotations import multiply_quaternions

NEAREST = 4
ROUNDED_BELOW = 1e-3  # spans; a length has no slope at zero
_LONGEST_RUN = 256  # that one thread of a GPU sums; an anchor at the edge may carry a whole background
_DISTANCES_AT_ONCE = {"cuda": 2**26, "cpu": 2**18}  # for the one's launches, and for the other's cache


class Binding:
    """A weight falls to zero as the next anchor takes its place, so motion is continuous in space."""

    def __init__(self, points: Tensor, anchors: Tensor) -> None:
        distances, rows = nearest(points, anchors, NEAREST + 1)
        # Anchors may coincide, and rounding may rank near ones wrongly.
        weights = (1 - distances[:, :-1] / distances[:, -1:]).nan_to_num(0).clamp_min(0).square() + 1e-12
        self.nearest, self.weights = (
            rows[:, :-1].contiguous(),
            (weights / weights.sum(dim=1, keepdim=True)).contiguous(),
        )
        self._anchor_count = len(anchors)

    def blend(self, values: Tensor) -> Tensor:
        """[C, N] from the anchors' [C, A]."""
        blended = embedding_bag(
            self.nearest, values.T.contiguous(), per_sample_weights=self.weights, mode="sum"
        )
        return blended.T.contiguous()

    def transform(self, matrices: Tensor, vectors: Tensor) -> Tensor:
        """[N, C] each point's vector [N, 4] through its blend of `matrices` [A, 4, C], which is never formed."""
        rows = 4 * self.nearest[..., None] + torch.arange(4, device=vectors.device)
        weights = self.weights[..., None] * vectors[:, None]
        table = matrices.flatten(0, 1).contiguous()
        return embedding_bag(rows.flatten(1), table, per_sample_weights=weights.flatten(1), mode="sum")

    def collect(self, values: Tensor) -> Tensor:
        """[C, A] from the points' [C, N]: the transpose of `blend`, and so its gradient."""
        rows, weights, runs, first_runs = self._by_anchor
        sums = embedding_bag(rows, values.T.contiguous(), runs, per_sample_weights=weights, mode="sum")
        return embedding_bag(torch.arange(len(runs), device=runs.device), sums, first_runs, mode="sum").T

    @cached_property
    def _by_anchor(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Rows and weights in the anchors' order, where each run of them starts, and each anchor's first run."""
        anchors, order = self.nearest.flatten().sort(stable=True)
        starts = torch.searchsorted(anchors, torch.arange(self._anchor_count, device=anchors.device))
        runs = (
            torch.cat([starts, torch.arange(0, len(order), _LONGEST_RUN, device=starts.device)]).sort().values
        )
        return order // NEAREST, self.weights.flatten()[order], runs, torch.searchsorted(runs, starts)


def nearest(points: Tensor, anchors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """[N, count] distances in ascending order, and the rows of `anchors` that lie at them."""
    middle = anchors.mean(dim=0)
    points, anchors = points - middle, anchors - middle
    squares, parts = anchors.square().sum(dim=1), _DISTANCES_AT_ONCE[points.device.type] // len(anchors)
    rows = torch.cat(
        [
            squares.addmm(part, anchors.T, alpha=-2).topk(count, largest=False).indices
            for part in points.split(parts)
        ]
    )
    return (points[:, None] - anchors[rows]).norm(dim=2), rows


def poses_of(anchors: Tensor, shifts: Tensor, turns: Tensor) -> Tensor:
    """[16, S, A] from `anchors` [3, A] and [3, S, A] each. One turns about itself, by the quaternion (1, turn)."""
    quaternions = pad(turns.flatten(1), (0, 0, 1, 0), value=1.0)
    quaternions = quaternions * quaternions.square().sum(dim=0).rsqrt()
    _, squaring, rest = _tables(anchors.device)
    change = (squaring @ _pairs(quaternions, quaternions)).view(3, *turns.shape)
    offsets = shifts - (change * anchors[:, None]).sum(dim=1)
    matrices = torch.cat([change, offsets[:, None]], dim=1).flatten(0, 1)
    return torch.cat([matrices, (quaternions - rest).view(4, *turns.shape[1:])])


def displacements(poses: Tensor, points: Tensor) -> Tensor:
    """[3, ...] how far `poses` [16, ...] move `points` [3, ...]."""
    matrices = poses[:12].unflatten(0, (3, 4))
    return (matrices * torch.cat([points, torch.ones_like(points[:1])])).sum(dim=1)


class Skinning(torch.autograd.Function):
    """The means [N, 3] and rotations [N, 4] once `poses` [16, A] have carried the `rows` that `binding` is for.

    `corrections` [M, 6] are added to the translation and to the quaternion's vector in those rows' blended poses.
    """

    @staticmethod
    def forward(
        ctx: Any,
        means: Tensor,
        rotations: Tensor,
        mobility: Tensor,
        poses: Tensor,
        rows: Tensor,
        binding: Binding,
        corrections: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        placements, shares, blended = (
            _gathered(means, rotations, rows),
            mobility.index_select(0, rows),
            binding.blend(poses),
        )
        if corrections is not None:
            blended[3:12:4].add_(corrections.T[:3])
            blended[13:].add_(corrections.T[3:])
        change = changes(blended, placements)
        ctx.saved = placements, shares, blended, change, rows, binding
        return _added(means, rotations, rows, shares * change)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (placements, shares, blended, change, rows, binding), (by_means, by_rotations) = ctx.saved, gradients
        gradient = _gathered(by_means, by_rotations, rows).nan_to_num_(0, 0, 0)
        by_blended, by_placements = changes_grad(blended, placements, shares * gradient)
        by_mobility = by_means.new_zeros(len(by_means)).index_copy_(0, rows, (gradient * change).sum(dim=0))
        by_poses = binding.collect(by_blended).nan_to_num(
            0, 0, 0
        )  # one non-finite row must not stop the network
        by_corrections = None
        if any(ctx.needs_input_grad[6:]):
            by_corrections = torch.cat([by_blended[3:12:4].T, by_blended[13:].T], dim=1).nan_to_num_(0, 0, 0)
        by_placed = _added(by_means, by_rotations, rows, by_placements)
        return *by_placed, by_mobility, by_poses, None, None, by_corrections


def _gathered(means: Tensor, rotations: Tensor, rows: Tensor) -> Tensor:
    return torch.cat([means.index_select(0, rows).T, rotations.index_select(0, rows).T]).contiguous()


def _added(means: Tensor, rotations: Tensor, rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    return means.index_add(0, rows, values[:3].T), rotations.index_add(0, rows, values[3:].T)


def changes(poses: Tensor, placements: Tensor) -> Tensor:
    """[7, N] what `poses` [16, N] add to `placements` [7, N]: means, then rotations."""
    turnings = _tables(poses.device)[0] @ _pairs(poses[12:], placements[3:])
    return torch.cat([displacements(poses, placements[:3]), turnings])


def changes_grad(poses: Tensor, placements: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the arguments of `changes`. Autograd takes twice as long."""
    by_pairs = (_tables(poses.device)[0].T @ grad[3:]).view(4, 4, -1)
    by_matrices = _pairs(grad[:3], pad(placements[:3], (0, 0, 0, 1), value=1.0))
    by_means = (poses[:12].view(3, 4, -1)[:, :3] * grad[:3, None]).sum(dim=0)
    return (
        torch.cat([by_matrices, (by_pairs * placements[3:]).sum(dim=1)]),
        torch.cat([by_means, (by_pairs * poses[12:, None]).sum(dim=0)]),
    )


def turning_matrices(poses: Tensor) -> Tensor:
    """[4, 4, ...] that take a rotation, along the second dimension, to what `poses` [16, ...] add to it."""
    return torch.einsum("iab,a...->ib...", _tables(poses.device)[0].view(4, 4, 4), poses[12:])


def _pairs(first: Tensor, second: Tensor) -> Tensor:
    return (first[:, None] * second).flatten(0, 1)


@cache
def _tables(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Two launches in place of dozens. From `_pairs`: [4, 16] the product of two quaternions, and [9, 16] a unit
    quaternion's matrix less the identity. Then [4, 1] the quaternion at rest.
    """
    units = torch.eye(4)
    product = multiply_quaternions(units[:, None], units[None])
    conjugate = torch.tensor([1.0, -1, -1, -1])
    matrix = torch.einsum("ajm,mbi,b->ijab", product[:, 1:], product[..., 1:], conjugate)
    change = matrix - torch.eye(3)[:, :, None, None] * units
    return product.view(16, 4).T.to(device), change.reshape(9, 16).to(device), units[:, :1].to(device)
