"""Solves the normal equations of cameras and points, by eliminating the points (the Schur complement)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import bsr_array, coo_array
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch import Tensor

from mottle.poses.backend import SolverKernels
from mottle.poses.vectors import dot, inverse_root, runs, summed, times

# Up to so many unknowns the system is factorised whole. Beyond, conjugate gradients keep the memory linear,
# with groups of neighbouring cameras solved exactly as the preconditioner.
DENSE_UP_TO, GROUP = 4000, 768
ON_HOST_UP_TO = 1600  # quicker than loading the GPU's solver, and consumer cards are slow in float64
MAX_ITERATIONS, TOLERANCE = 400, 1e-3


class BundleSystem(NamedTuple):
    """Weighted residuals of D components, for O observations."""

    residuals: Tensor  # [D, O]
    by_camera: Tensor  # [C, D, O] their derivatives
    by_point: Tensor  # [3, D, O]
    # A prior on each camera parameter, [N, C]: its share of the normal matrix's diagonal and of the gradient.
    stiffness: Tensor | None = None
    force: Tensor | None = None
    # The same on each point's coordinates, [Q, 3].
    point_stiffness: Tensor | None = None
    point_force: Tensor | None = None


class SchurSolver:
    def __init__(self, backend: SolverKernels, pictures: Tensor, point_of: Tensor, unknowns: Tensor) -> None:
        """Observations [O] are sorted by point, then picture.

        `unknowns` [N, C] name each picture's parameters: -1 for a fixed one, and equal names for a shared one.
        """
        self._backend, self._pictures, self._point_of = backend, pictures, point_of
        count, lengths = len(unknowns), point_of.bincount()
        self._point_count = len(lengths)
        own, order = pictures.sort(stable=True)
        self._by_picture = order.int(), torch.searchsorted(own, torch.arange(count + 1, device=own.device))

        # Any two observations of one point add to the block of their two pictures.
        first, ahead = runs(lengths[point_of] - runs(lengths)[1])
        keys, order = (pictures[first] * count + pictures[first + ahead]).sort(stable=True)
        keys, sizes = keys.unique_consecutive(return_counts=True)
        starts = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
        self._terms = first[order].int(), (first + ahead)[order].int(), starts
        self._blocks = torch.stack([keys // count, keys % count])
        self._diagonal = (self._blocks[0] == self._blocks[1]).nonzero()[:, 0]

        self._unknowns, self._size = self._numbered(unknowns)
        self._group = self._size if self._size <= DENSE_UP_TO else GROUP
        self._groups = -(-self._size // self._group)
        rows, columns = self._unknowns[self._blocks[0], :, None], self._unknowns[self._blocks[1], None]
        inside = (rows // self._group == columns // self._group) & (rows.maximum(columns) < self._size)
        self._entries = inside.flatten().nonzero()[:, 0]
        self._places = (rows * self._group + columns % self._group).flatten()[self._entries]

    def _numbered(self, names: Tensor) -> tuple[Tensor, int]:
        """Numbers from zero, close for cameras that see the same things. Fixed ones get the number after the last."""
        first, second = self._blocks.cpu().numpy()
        links = coo_array((np.ones(len(first)), (first, second)), shape=(len(names),) * 2).tocsr()
        table = names.cpu().numpy()
        in_order = table[reverse_cuthill_mckee(links)].ravel()
        known, firsts = np.unique(in_order[in_order >= 0], return_index=True)
        numbers = np.append(firsts.argsort().argsort(), len(known))
        return torch.from_numpy(numbers[np.where(table < 0, -1, known.searchsorted(table))]).to(
            names.device
        ), len(known)

    def _gathered(self, values: Tensor) -> Tensor:
        """From [N, C] to the unknowns."""
        return summed(values.flatten(), self._unknowns.flatten(), self._size + 1)[:-1]

    def _spread(self, values: Tensor) -> Tensor:
        return torch.nn.functional.pad(values[: self._size], (0, 1))[self._unknowns]

    def step(self, system: BundleSystem, damping: float) -> tuple[Tensor, Tensor]:
        """The Levenberg-Marquardt step for the cameras [N, C] and the points [Q, 3]."""
        residuals, by_camera, by_point = system[:3]
        point_of, count = self._point_of, len(self._unknowns)
        normal = summed(_inner(by_point, by_point), point_of, self._point_count)
        normal.diagonal().add_(damping / 3 * normal.diagonal().sum(1, keepdim=True))
        if system.point_stiffness is not None:
            normal.diagonal().add_(system.point_stiffness)
        root = inverse_root(normal)
        whitened = dot(root[:, :, None, point_of].transpose(0, 1), by_point)
        point_gradient = summed((whitened * residuals).sum(1), point_of, self._point_count)
        if system.point_force is not None:
            point_gradient += times(root, system.point_force.T)
        coupling = _inner(by_camera, whitened)
        left = residuals - dot(whitened, point_gradient[:, point_of])
        gradient = summed((by_camera * left).sum(1), self._pictures, count).T

        each, starts = self._by_picture
        own = self._backend.sum_products(by_camera.permute(2, 0, 1).contiguous(), each, each, starts)
        extra = damping * own.diagonal(dim1=1, dim2=2) + 1e-12
        if system.stiffness is not None and system.force is not None:
            extra, gradient = extra + system.stiffness, gradient + system.force
        blocks = -self._backend.sum_products(coupling.permute(2, 0, 1).contiguous(), *self._terms)
        # The whole matrix is these blocks plus their transposes, so those on the diagonal are halved.
        blocks[self._diagonal] = (blocks[self._diagonal] + own[self._blocks[0, self._diagonal]]) / 2
        cameras = self._spread(self._solve(blocks, self._gathered(extra), -self._gathered(gradient)))

        moved = (by_camera * cameras.T[:, None, self._pictures]).sum(0)
        point_gradient += summed((whitened * moved).sum(1), point_of, self._point_count)
        return cameras, -times(root.transpose(0, 1), point_gradient).T

    def _solve(self, blocks: Tensor, extra: Tensor, right: Tensor) -> Tensor:
        shape, padding = (
            (self._groups, self._group, self._group),
            (0, self._groups * self._group - self._size),
        )
        dense = summed(blocks.flatten()[self._entries], self._places, int(np.prod(shape))).view(shape)
        extra, right = (
            torch.nn.functional.pad(extra, padding, value=1),
            torch.nn.functional.pad(right, padding),
        )
        dense = dense + dense.mT
        dense.diagonal(dim1=1, dim2=2).add_(extra.view(shape[:2]))
        factors, failed = torch.linalg.cholesky_ex(dense.cpu() if self._size <= ON_HOST_UP_TO else dense)
        if failed.any():  # no step at all is no gain, so the damping will rise
            return torch.zeros_like(right)
        if self._groups == 1:
            half = torch.linalg.solve_triangular(factors[0], right[:, None].to(factors), upper=False)
            return torch.linalg.solve_triangular(factors[0].mT, half, upper=True)[:, 0].to(right)
        identity = torch.eye(self._group, dtype=factors.dtype, device=factors.device)
        roots = torch.linalg.solve_triangular(factors, identity, upper=False)
        return self._iterate(blocks, extra, (roots.mT @ roots).to(right), right)

    def _iterate(self, blocks: Tensor, extra: Tensor, inverses: Tensor, right: Tensor) -> Tensor:
        """Preconditioned conjugate gradients."""
        by_blocks = _symmetric_product(blocks, self._blocks, len(self._unknowns))

        def product(x: Tensor) -> Tensor:
            sums = by_blocks(self._spread(x))
            return extra * x + torch.nn.functional.pad(self._gathered(sums), (0, len(x) - self._size))

        def preconditioned(x: Tensor) -> Tensor:
            return (inverses @ x.view(self._groups, -1, 1)).flatten()

        solution, direction = torch.zeros_like(right), preconditioned(right)
        size = start = right @ direction
        for iteration in range(MAX_ITERATIONS):
            if iteration % 10 == 0 and size <= TOLERANCE**2 * start:  # asking makes a GPU wait
                break
            image = product(direction)
            length = size / (direction @ image).clamp(min=1e-300)
            solution, right = solution + length * direction, right - length * image
            turn = preconditioned(right)
            before, size = size, right @ turn
            direction = turn + size / before.clamp(min=1e-300) * direction
        return solution


def _symmetric_product(blocks: Tensor, places: Tensor, count: int) -> Callable[[Tensor], Tensor]:
    """Multiplies [count, C] by the matrix with `blocks` [B, C, C] at sorted `places` [2, B], plus its transpose."""
    if blocks.device.type == "cpu":  # where the temporaries below would take most of the time
        starts = places[0].numpy().searchsorted(np.arange(count + 1))
        upper = bsr_array((blocks.numpy(), places[1].numpy(), starts), shape=(count * blocks.shape[1],) * 2)
        whole = upper + upper.T
        return lambda x: torch.from_numpy(whole @ x.numpy().ravel()).view(x.shape)
    both, rows, columns = torch.cat([blocks, blocks.mT]), places.flatten(), places.flip(0).flatten()
    return lambda x: torch.zeros_like(x).index_add_(0, rows, (both * x[columns, None]).sum(2))


def _inner(a: Tensor, b: Tensor) -> Tensor:
    """[A, B, O] from [A, D, O] and [B, D, O]."""
    out = a[:, None, 0] * b[:, 0]
    for component in range(1, a.shape[1]):
        out.addcmul_(a[:, None, component], b[:, component])
    return out
