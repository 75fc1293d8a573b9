"""Parallel linear assignment sorting: lays rows out on a grid so that neighbouring cells are alike.

From "Compact 3D Scene Representation via Self-Organizing Gaussian Grids" (Morgenstern et al., ECCV 2024).
The grid is blurred, and cells trade places in random groups of four to resemble the blur; then the blur
narrows. The paper repeats each step until it gains nothing. Here the counts are fixed, so a GPU never waits
for the host.
"""

from itertools import permutations

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

GROUP = 4
DECAY = 0.85  # of the blur's radius, from half the grid down to one cell
BLURS = 4  # at each radius
REGROUPINGS = 3  # after each blur


def sort_grid(grid: Tensor) -> Tensor:
    """[H * W] for each cell, the cell of `grid` [H, W, C] that should move there. Both count row by row."""
    height, width, channels = grid.shape
    cells = grid.reshape(-1, channels) - grid.mean(dim=(0, 1))  # centred, for the blur's running sums
    order = torch.arange(len(cells), device=grid.device)
    if min(height, width) < 2:
        return order
    generator = torch.Generator(grid.device).manual_seed(0)
    arrangements = torch.tensor(list(permutations(range(GROUP))), device=grid.device)
    # Sums a group's 4 x 4 table of matches over the places and members that each arrangement pairs.
    pairings = one_hot(arrangements, GROUP).flatten(1).T.to(grid.dtype)

    radius = max(height, width) / 2
    while radius >= 1:
        for _ in range(BLURS):
            target = _blur(cells.view(grid.shape), round(radius)).reshape(-1, channels)
            for _ in range(REGROUPINGS):
                groups = _random_groups(height, width, 2 * round(radius) + 2, generator)
                members, wanted = _rows(cells, groups), _rows(target, groups)
                # The least squared distance is the largest sum of dot products, from any origin.
                # One inside the group keeps float32 exact enough for small differences.
                matches = (wanted - wanted[:, :1]) @ (members - wanted[:, :1]).mT
                sources = groups.gather(1, arrangements[(matches.flatten(1) @ pairings).argmax(dim=1)])
                cells.index_copy_(0, groups.flatten(), cells.index_select(0, sources.flatten()))
                order.index_copy_(0, groups.flatten(), order.index_select(0, sources.flatten()))
        radius *= DECAY
    return order


def _rows(cells: Tensor, groups: Tensor) -> Tensor:
    return cells.index_select(0, groups.flatten()).view(*groups.shape, -1)


def _blur(grid: Tensor, radius: int) -> Tensor:
    """[H, W, C] the mean over a box around each cell, as far as it lies inside the grid."""
    for dim in (0, 1):
        places = torch.arange(grid.shape[dim], device=grid.device)
        starts, ends = (places - radius).clamp_min(0), (places + radius + 1).clamp_max(len(places))
        sums = pad(grid, (0, 0) * (2 - dim) + (1, 0)).cumsum_(dim)
        lengths = (ends - starts).view(-1, *[1] * (2 - dim))
        grid = sums.index_select(dim, ends).sub_(sums.index_select(dim, starts)).div_(lengths)
    return grid


def _random_groups(height: int, width: int, block: int, generator: torch.Generator) -> Tensor:
    """[G, 4] disjoint groups of cells, each inside one of the square blocks of a randomly shifted tiling."""
    device = generator.device
    block = min(block, height, width) // 2 * 2
    inside = torch.rand(block * block, generator=generator, device=device).argsort()
    shift = torch.randint(height * width, (2,), generator=generator, device=device)
    rows = torch.arange(0, height - block + 1, block, device=device)[:, None] + inside // block + shift[0]
    columns = torch.arange(0, width - block + 1, block, device=device)[:, None] + inside % block + shift[1]
    return ((rows % height * width)[:, None] + columns % width).view(-1, GROUP)
