"""Parallel linear assignment sorting: lays rows out on a grid so that neighbouring cells are alike.

From "Compact 3D Scene Representation via Self-Organizing Gaussian Grids" (Morgenstern et al., ECCV 2024).
The grid is blurred, and cells trade places in random groups of four to resemble the blur; then the blur
narrows. The paper repeats each step until it gains nothing. Here the counts are fixed, so a GPU never waits
for the host.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, permutations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

GROUP = 4
DECAY = 0.85  # of the blur's radius, from half the grid down to one cell
# Blurs at each radius, and regroupings after each blur. An image's size depends mostly on the narrow radii.
WIDE_EFFORT, NARROW_EFFORT, NARROW = (2, 2), (4, 3), 8
_BAND = 1 << 17  # cells that one thread takes at once


def sort_grid(grid: Tensor) -> Tensor:
    """[H * W] for each cell, the cell of `grid` [H, W, C] that should move there. Both count row by row."""
    height, width, _ = grid.shape
    if min(height, width) < 2:
        return torch.arange(height * width, device=grid.device)
    generator = torch.Generator(grid.device).manual_seed(0)
    centred = (grid - grid.mean(dim=(0, 1))).float().contiguous()  # for the blur's running sums
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        board = _CompiledBoard(centred, pool) if grid.is_cpu else _Board(centred)
        radius = max(height, width) / 2
        while radius >= 1:
            blurs, regroupings = NARROW_EFFORT if radius < NARROW else WIDE_EFFORT
            for _ in range(blurs):
                board.blur(round(radius))
                for _ in range(regroupings):
                    board.trade(_random_groups(height, width, 2 * round(radius) + 2, generator))
            radius *= DECAY
    return board.order


class _Board:
    """The cells as they lie, and where each came from."""

    def __init__(self, grid: Tensor) -> None:
        self._grid, self._cells, self._target = grid, grid.flatten(0, 1), torch.empty_like(grid)
        self.order = torch.arange(len(self._cells), device=grid.device)
        self._arrangements = torch.tensor(list(permutations(range(GROUP))), device=grid.device)
        # Sums a group's 4 x 4 table of costs over the places and members that each arrangement pairs.
        self._pairings = one_hot(self._arrangements, GROUP).flatten(1).T.float()

    def blur(self, radius: int) -> None:
        """Aim at the mean over a box around each cell, as far as it lies inside the grid."""
        grid = self._grid
        for dim in (0, 1):
            places = torch.arange(grid.shape[dim], device=grid.device)
            starts, ends = (places - radius).clamp_min(0), (places + radius + 1).clamp_max(len(places))
            sums = pad(grid, (0, 0) * (2 - dim) + (1, 0)).cumsum_(dim)
            lengths = (ends - starts).view(-1, *[1] * (2 - dim))
            grid = sums.index_select(dim, ends).sub_(sums.index_select(dim, starts)).div_(lengths)
        self._target = grid

    def trade(self, groups: Tensor) -> None:
        members, wanted = self._cells[groups], self._target.flatten(0, 1)[groups]
        costs = (wanted[:, :, None] - members[:, None]).square_().sum(dim=3)
        sources = groups.gather(1, self._arrangements[(costs.flatten(1) @ self._pairings).argmin(dim=1)])
        self._cells[groups], self.order[groups] = self._cells[sources], self.order[sources]


class _CompiledBoard(_Board):
    """Its work is divided by the grid's size alone, so the result does not depend on the number of threads."""

    def __init__(self, grid: Tensor, pool: ThreadPoolExecutor) -> None:
        super().__init__(torch.from_numpy(grid.numpy().copy()))  # NumPy asks the system for large pages
        self._target = torch.from_numpy(np.empty(grid.shape, np.float32))
        self._pool = pool

    def blur(self, radius: int) -> None:
        from mottle.formats.plas_kernels import blur

        height, width, channels = self._grid.shape
        grid, target, room = self._grid.flatten(1).numpy(), self._target.numpy(), (2, (width + 1) * channels)
        rows = max(_BAND // width, 2 * radius)  # each band begins by summing a box's rows
        self._share(height, rows, lambda first, end: blur(grid, radius, first, end, np.empty(room), target))

    def trade(self, groups: Tensor) -> None:
        from mottle.formats.plas_kernels import trade

        arrays = self._cells.numpy(), self.order.numpy(), self._target.flatten(0, 1).numpy()
        unsigned = groups.numpy().view(np.uint64)  # which Numba need not check for wrapping around
        self._share(len(groups), _BAND // GROUP, lambda first, end: trade(*arrays, unsigned[first:end]))

    def _share(self, count: int, size: int, work: Callable[[int, int], None]) -> None:
        if count <= size:
            return work(0, count)
        for job in [self._pool.submit(work, *bounds) for bounds in pairwise([*range(0, count, size), count])]:
            job.result()


def _random_groups(height: int, width: int, block: int, generator: torch.Generator) -> Tensor:
    """[G, 4] disjoint groups of cells, each inside one of the square blocks of a randomly shifted tiling."""
    device = generator.device
    block = min(block, height, width) // 2 * 2
    inside = torch.randperm(block * block, generator=generator, device=device)
    shift = torch.randint(height * width, (2,), generator=generator, device=device)
    rows = torch.arange(0, height - block + 1, block, device=device)[:, None] + inside // block + shift[0]
    columns = torch.arange(0, width - block + 1, block, device=device)[:, None] + inside % block + shift[1]
    return ((rows % height * width)[:, None] + columns % width).view(-1, GROUP)
