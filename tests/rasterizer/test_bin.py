"""The CUDA tile lists against a brute-force test of every pixel."""

import pytest
import torch

from mottle.gpu import graph
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.rasterizer.cuda.bin import count_tiles, list_tiles, sort_by_depth
from mottle.rasterizer.cuda.extent import TILE, Extent
from mottle.rasterizer.stages import Columns, Options, pack_view
from tests.scenes import random_gaussians, skewed_camera


def project(engine, gaussians, camera):
    view = pack_view(camera).to(engine.device)
    return CudaBackend(engine.launcher).project(Columns.of(gaussians.to(engine.device)), view, Options(0))


def test_lists_hold_every_splat_that_shows_and_hardly_any_other(cuda_engine):
    camera = skewed_camera(20 * TILE, 15 * TILE)  # over 256 tiles: two passes of the sort
    splats = project(cuda_engine, random_gaussians(300, degree=0), camera)
    tiles = CudaBackend(cuda_engine.launcher).bin(splats, camera.width, camera.height)

    x, y, u_dx, u_dy, v_dy, opacity, depth, _ = splats.geometry.cpu().unbind(1)
    dx = torch.arange(camera.width)[None, :, None] + 0.5 - x
    dy = torch.arange(camera.height)[:, None, None] + 0.5 - y
    shows = opacity * 2 ** -((u_dx * dx + u_dy * dy) ** 2 + (v_dy * dy) ** 2) >= 1 / 255
    needed = shows.view(15, TILE, 20, TILE, -1).any(dim=3).any(dim=1).flatten(0, 1)
    assert needed.sum(dim=0).max() > 32  # some are listed by a whole warp

    for (first, end), wanted in zip(tiles.ranges.tolist(), needed, strict=True):
        listed = tiles.rows[first:end].cpu().long()
        assert set(wanted.nonzero()[:, 0].tolist()) <= set(listed.tolist())
        assert (depth[listed].diff() > 0).all()
    assert len(tiles.rows) <= 1.02 * needed.sum()


def test_more_than_65536_tiles(cuda_engine):
    camera = skewed_camera(7680, 4320)
    splats = project(cuda_engine, random_gaussians(200, degree=0, scale=0.002), camera)
    tiles = CudaBackend(cuda_engine.launcher).bin(splats, camera.width, camera.height)
    ranges, rows, highest = tiles.ranges.cpu(), tiles.rows.cpu(), 0
    for row, (x, y, *_, opacity, _, _) in enumerate(splats.geometry.tolist()):
        if opacity > 0.1 and 0 < x < camera.width and 0 < y < camera.height:
            tile = int(y) // TILE * (camera.width // TILE) + int(x) // TILE
            assert row in rows[ranges[tile, 0] : ranges[tile, 1]]
            highest = max(highest, tile)
    assert highest > 65_536


@pytest.mark.parametrize("spare", [-1, 0])
def test_lists_are_whole_or_empty(cuda_engine, spare):
    launcher, extent = cuda_engine.launcher, Extent(None, 100, 45, 35)
    geometry = project(cuda_engine, random_gaussians(100, degree=0), skewed_camera()).geometry
    census = count_tiles(launcher, geometry, extent)
    pairs = int(census.pairs[0])
    tiles = list_tiles(
        launcher, geometry, extent, census, sort_by_depth(launcher, census, extent), pairs + spare
    )
    assert tiles.ranges.diff().sum() == (pairs if spare == 0 else 0)


def test_a_thousand_replays_list_the_same_pairs(gpu):
    camera, results = skewed_camera(1280, 720), []
    splats = project(gpu, random_gaussians(600_000, degree=0, scale=0.004), camera)
    expected = CudaBackend(gpu.launcher).bin(splats, camera.width, camera.height)

    def bin_again():
        census = count_tiles(gpu.launcher, splats.geometry, expected.extent)
        by_depth = sort_by_depth(gpu.launcher, census, expected.extent)
        results.append(
            list_tiles(gpu.launcher, splats.geometry, expected.extent, census, by_depth, len(expected.rows))
        )

    tile_of_pair = torch.repeat_interleave(expected.ranges.diff()[:, 0].long())
    keys = tile_of_pair << 32 | splats.geometry[expected.rows.long(), 6].view(torch.int32)
    assert torch.equal(keys, keys.sort().values)
    replay = graph.record(bin_again, gpu.device)
    for _ in range(1000):
        replay()
        assert torch.equal(results[0].rows, expected.rows) and torch.equal(results[0].ranges, expected.ranges)
