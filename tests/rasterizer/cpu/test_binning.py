from itertools import pairwise

import numpy as np
import pytest
import torch

from mottle import render
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.rasterizer.cpu.backend import CpuBackend
from mottle.rasterizer.cpu.binning import TILE
from mottle.rasterizer.stages import Columns, Options, pack_view
from tests.scenes import random_gaussians, skewed_camera


def test_each_tile_lists_every_splat_that_shows_in_it_nearest_first():
    gaussians, camera = random_gaussians(30_000, degree=0, scale=0.03), skewed_camera(40, 35)
    gaussians.means[15_000:] = gaussians.means[:15_000]  # so that every depth is tied
    backend = CpuBackend()
    splats = backend.project(Columns.of(gaussians), pack_view(camera), Options(0))

    tiles = backend.bin(splats, camera.width, camera.height)

    x, y, u_dx, u_dy, v_dy, opacity, depth, _ = splats.geometry.double().numpy().T
    assert len(tiles.starts) == 3 * 3 + 1
    needed = 0
    for tile, (start, end) in enumerate(pairwise(tiles.starts)):
        rows = tiles.rows[start:end]
        order = list(zip(depth[rows], rows, strict=True))
        assert order == sorted(set(order))
        dx = np.arange(TILE)[:, None, None] + tile % 3 * TILE + 0.5 - x
        dy = np.arange(TILE)[:, None] + tile // 3 * TILE + 0.5 - y
        alphas = opacity * np.exp2(-((u_dx * dx + u_dy * dy) ** 2) - (v_dy * dy) ** 2)
        showing = np.flatnonzero(alphas.max(axis=(0, 1)) >= MIN_ALPHA)
        assert len(showing) and np.isin(showing, rows).all()
        needed += len(showing)
    assert len(tiles.rows) < 1.1 * needed  # boxes around small ellipses, and no looser


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_values_of_any_size_leave_the_picture_sound(seed, antialiased):
    """Kernels do not check their indices, so no value may lead outside the tiles."""
    gaussians, generator = random_gaussians(3000, seed=seed), torch.Generator().manual_seed(seed)
    for column in list(gaussians.columns().values())[:-1]:
        factors = 10 ** (torch.rand(column.shape, generator=generator) * 8 - 2).pow(2).copysign(column)
        column *= torch.where(torch.rand(column.shape, generator=generator) < 0.2, factors, 1)

    picture = render(gaussians, skewed_camera(), antialiased=antialiased)

    assert picture.color.isfinite().all() and picture.means2d.isfinite().all()
    assert picture.alpha.min() >= 0 and 0.5 < picture.alpha.max() <= 1
    assert picture.radii.min() == 0 and picture.radii.max() <= 2**30
