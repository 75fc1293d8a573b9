"""Fits a closed surface to noisy points with normals, and writes it to surface.ply.

The field is a sum of linear B-splines on several dense grids: zero at the points, and rising along their normals.
That is a linear problem, a kernel ridge regression, which conjugate gradients solve.
"""

import numpy as np
import torch
from torch import Tensor

import mottle
from mottle import fields

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def fit(points: Tensor, normals: Tensor, side: int, ridge: float = 3e-3, iterations: int = 150) -> Tensor:
    """[side]^3 values over the unit cube, which are negative inside. The points must keep clear of its faces."""
    grid = fields.HashGrid(levels=6, features=1, table_size=2**24, coarsest=3, finest=side).to(DEVICE)
    strengths = torch.tensor(
        [1 / level.scale for level in grid.levels], device=DEVICE
    )  # fine levels count for less
    lattice = torch.cartesian_prod(*[torch.linspace(0.02, 0.98, side, device=DEVICE)] * 3)
    reach = 1.5 / side
    far = torch.rand(2_000, 3, device=DEVICE)  # these keep stray surfaces out of empty space
    gaps, nearest = torch.cdist(far, points).min(dim=1)
    signed = gaps * ((far - points[nearest]) * normals[nearest]).sum(dim=1).sign()
    places = torch.cat([points, points + reach * normals, points - reach * normals, far[gaps > 2 * reach]])
    wanted = torch.tensor([0, reach, -reach], device=DEVICE).repeat_interleave(len(points))
    wanted = torch.cat([wanted, signed[gaps > 2 * reach]])

    def values(weights: Tensor, at: Tensor) -> Tensor:
        return torch.func.functional_call(grid, {"table": weights}, at) @ strengths

    fitted = values(grid.table, places)

    def transposed(residuals: Tensor) -> Tensor:
        return torch.autograd.grad(fitted, grid.table, residuals, retain_graph=True)[0]

    weights, residual = torch.zeros_like(grid.table), transposed(wanted)
    direction, size = residual, residual.square().sum()
    for _ in range(iterations):
        image = transposed(values(direction, places)) + ridge * direction
        length = size / (direction * image).sum()
        weights, residual = weights + length * direction, residual - length * image
        size, earlier = residual.square().sum(), size
        direction = residual + size / earlier * direction
    return values(weights, lattice).view(side, side, side).cpu()


def surface_of(values: Tensor) -> mottle.Mesh:
    """Surface nets: two triangles across each edge whose ends differ in sign, between the four cells around it."""
    padded, corners, crossings = torch.nn.functional.pad(values, (1,) * 6, value=1.0), [], []
    for along, first, second in (torch.eye(3, dtype=torch.int64).roll(-axis, 0) for axis in range(3)):
        after = padded.roll((-along).tolist(), (0, 1, 2))
        edges = ((padded < 0) != (after < 0)).nonzero()
        low, high = padded[edges.unbind(1)], after[edges.unbind(1)]
        cells = edges[:, None] - torch.stack([first + second, second, 0 * first, first])
        corners.append(cells.where(low[:, None, None] < 0, cells.flip(1)))
        crossings.append(edges + (low / (low - high))[:, None] * along)
    cells, quads = torch.cat(corners).flatten(0, 1).unique(dim=0, return_inverse=True)
    sums = torch.zeros(len(cells), 3).index_add(0, quads, torch.cat(crossings).repeat_interleave(4, dim=0))
    vertices = 0.02 + 0.96 * (sums / quads.bincount()[:, None] - 1) / (len(values) - 1)
    triangles = quads.view(-1, 4)[:, [0, 1, 2, 0, 2, 3]].view(-1, 3)
    return mottle.Mesh(vertices.numpy(), triangles.int().numpy(), np.full((len(cells), 3), 200, np.uint8))


def main(points: Tensor, normals: Tensor, side: int = 48) -> mottle.Mesh:
    mesh = surface_of(fit(points.to(DEVICE), normals.to(DEVICE), side))
    mottle.write_mesh(mesh, "surface.ply")
    print(f"{len(mesh.triangles):,} triangles from {len(points):,} points")
    return mesh


if __name__ == "__main__":
    torch.manual_seed(0)
    around, tube = 2 * torch.pi * torch.rand(2, 6_000, 1)
    outward = torch.cat([around.cos(), around.sin(), 0 * around], dim=1)
    ring_normals = tube.cos() * outward + tube.sin() * torch.tensor([0, 0, 1])
    main(0.5 + 0.27 * outward + 0.1 * ring_normals + 0.003 * torch.randn(6_000, 3), ring_normals)
