"""The CUDA tile lists against a brute-force test of every pixel."""

import pytest
import torch

from mottle.gpu import graph
from mottle.rasterizer.cuda import bin as binning
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.rasterizer.cuda.bin import MAX_PAIRS, RUN_KEYS, count_tiles, list_tiles, merge_plan
from mottle.rasterizer.cuda.extent import TILE, Extent
from mottle.rasterizer.stages import Columns, Options, Splats, pack_view
from tests.scenes import random_gaussians, skewed_camera


def project(engine, gaussians, camera):
    view = pack_view(camera).to(engine.device)
    return CudaBackend(engine.launcher).project(Columns.of(gaussians.to(engine.device)), view, Options(0))


def test_lists_hold_every_splat_that_shows_and_hardly_any_other(cuda_engine):
    camera = skewed_camera(40 * TILE, 8 * TILE)  # wider than a block's table of tiles
    splats = project(cuda_engine, random_gaussians(300, degree=0), camera)
    tiles = CudaBackend(cuda_engine.launcher).bin(splats, camera.width, camera.height)

    x, y, u_dx, u_dy, v_dy, opacity, depth, _ = splats.geometry.cpu().unbind(1)
    dx = torch.arange(camera.width)[None, :, None] + 0.5 - x
    dy = torch.arange(camera.height)[:, None, None] + 0.5 - y
    shows = opacity * 2 ** -((u_dx * dx + u_dy * dy) ** 2 + (v_dy * dy) ** 2) >= 1 / 255
    needed = shows.view(8, TILE, 40, TILE, -1).any(dim=3).any(dim=1).flatten(0, 1)
    assert needed.sum() > 2048  # several blocks list them

    for (first, end), wanted in zip(tiles.ranges.tolist(), needed, strict=True):
        listed = tiles.rows[first:end].cpu().long()
        assert set(wanted.nonzero()[:, 0].tolist()) <= set(listed.tolist())
        assert (depth[listed].diff() > 0).all()
    sizes = tiles.ranges.diff()[:, 0].cpu()
    rooms = tiles.ranges[:, 0].cpu().diff(append=torch.tensor([len(tiles.rows)]))
    assert (sizes <= rooms).all()
    assert sizes.sum() <= 1.02 * needed.sum()
    assert sorted(tiles.order.tolist()) == list(range(len(sizes)))
    in_order = 1 + rooms[tiles.order.cpu()]
    assert (in_order <= 1.25 * in_order.cummin(dim=0).values).all()


def tied_depths(count, generator):
    return 1.3 ** torch.randint(-200, 200, (count,), generator=generator)


def depths_on_surfaces(count, generator):
    surfaces = torch.tensor([0.5, 2, 2.1, 90])[torch.randint(4, (count,), generator=generator)]
    return surfaces * (1 + 0.02 * torch.randn(count, generator=generator))


def depths_of_a_wall(count, generator):
    """A few far ones leave all the others in one bucket."""
    return torch.where(torch.rand(count, generator=generator) < 0.02, 1e6, 3.0)


def equal_depths(count, generator):
    return torch.ones(count)


def assert_sorted(engine, sizes, depths=tied_depths):
    """Tiles of these sizes must be listed by depth, and then by row."""
    generator = torch.Generator().manual_seed(0)
    tile_of = torch.repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes), generator=generator)]
    geometry = torch.tensor([0, TILE / 2, 1, 0, 1, 1, 0, 8]).repeat(len(tile_of), 1)
    geometry[:, 0] = (tile_of + 0.5) * TILE
    geometry[:, 6] = depths(len(tile_of), generator)
    splats = Splats(*(x.to(engine.device) for x in (geometry, geometry, torch.ones_like(tile_of).int())))
    tiles = CudaBackend(engine.launcher).bin(splats, len(sizes) * TILE, TILE)
    assert tiles.ranges.diff()[:, 0].tolist() == sizes
    expected = (tile_of << 32 | geometry[:, 6].view(torch.int32)).argsort(stable=True)
    assert torch.equal(tiles.rows[: sum(sizes)].cpu().long(), expected)


@pytest.mark.parametrize("depths", [tied_depths, depths_on_surfaces, depths_of_a_wall, equal_depths])
def test_lists_of_any_length_are_sorted_by_depth_and_then_row(cuda_engine, depths):
    sizes = [
        0,
        1,
        2,
        6,
        7,
        8,
        29,
        63,
        64,
        300,
        300,
        *(RUN_KEYS // part + more for part in (8, 4, 2) for more in (-2, -1, 1)),
        RUN_KEYS - 1,
        RUN_KEYS,
        RUN_KEYS + 1,
    ]
    assert_sorted(cuda_engine, [*sizes, 2 * RUN_KEYS, 2 * RUN_KEYS + 5], depths)


def test_a_tile_with_room_for_several_runs_may_hold_fewer(cuda_engine):
    """The diagonal splats' boxes cover all four tiles, and their ellipses only the first and the last."""
    diagonal, round_ = [TILE, TILE, 8, -8, 0.3, 1, 0, 8], [1.5 * TILE, TILE / 2, 1, 0, 1, 1, 0, 8]
    geometry = torch.tensor([diagonal] * (2 * RUN_KEYS) + [round_] * (RUN_KEYS + 9))
    geometry[:, 6] = 1 + torch.rand(len(geometry), generator=torch.Generator().manual_seed(0))
    splats = Splats(
        *(x.to(cuda_engine.device) for x in (geometry, geometry, torch.ones(len(geometry)).int()))
    )
    tiles = CudaBackend(cuda_engine.launcher).bin(splats, 2 * TILE, 2 * TILE)
    order = geometry[:, 6].argsort(stable=True)
    first, second = order[order < 2 * RUN_KEYS].tolist(), order[order >= 2 * RUN_KEYS].tolist()
    assert [tiles.rows[slice(*span)].tolist() for span in tiles.ranges.tolist()] == [first, second, [], first]


@pytest.mark.parametrize("fan_in", [2, 3])
def test_tiles_that_take_different_numbers_of_merge_passes_are_sorted(cuda_engine, fan_in, monkeypatch):
    monkeypatch.setattr(binning, "MOST_FAN_IN", fan_in)
    lengths = [fan_in * RUN_KEYS, fan_in**2 * RUN_KEYS]
    assert_sorted(cuda_engine, [5, 11 * RUN_KEYS + 3, *lengths, 0, *(length + 1 for length in lengths)])


def test_a_tile_that_holds_the_whole_scene_is_sorted(cuda_engine):
    assert_sorted(cuda_engine, [binning.MOST_FAN_IN * RUN_KEYS + 1])


def test_a_tile_of_ten_million_splats_is_sorted(gpu):
    assert_sorted(gpu, [3, 10_000_000, 100_000, 2_000])


def test_the_searches_for_each_key_grow_with_the_logarithm_of_its_tile():
    powers = [RUN_KEYS * base**power for base in range(2, 65) for power in range(1, 5)]
    for longest in [1, MAX_PAIRS, *(each + more for each in powers for more in (0, 1) if each < MAX_PAIRS)]:
        passes, fan_in = merge_plan(longest)
        assert longest <= RUN_KEYS * fan_in**passes < 2**31
        assert passes * (fan_in - 1) <= 8 * longest.bit_length()
    assert [merge_plan(rows)[0] for rows in (RUN_KEYS, 200_000, 15_000_000, 1_000_000_000)] == [0, 1, 2, 3]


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
    splats = project(cuda_engine, random_gaussians(100, degree=0), skewed_camera())
    whole, counts = CudaBackend(launcher).bin(splats, 45, 35), count_tiles(launcher, splats, extent)
    tiles = list_tiles(launcher, splats.geometry, extent, counts, int(counts.pairs[0]) + spare)
    assert whole.ranges.any() and torch.equal(tiles.ranges, whole.ranges * (spare == 0))


def test_a_thousand_replays_list_the_same_pairs(gpu):
    camera, results = skewed_camera(1280, 720), []
    splats = project(gpu, random_gaussians(4_000_000, degree=0, scale=0.004), camera)
    expected = CudaBackend(gpu.launcher).bin(splats, camera.width, camera.height)

    def bin_again():
        counts = count_tiles(gpu.launcher, splats, expected.extent)
        results.append(list_tiles(gpu.launcher, splats.geometry, expected.extent, counts, len(expected.rows)))

    sizes = expected.ranges.diff()[:, 0].long()
    places = torch.cat([torch.arange(*span) for span in expected.ranges.tolist()]).to(gpu.device)
    rows = expected.rows[places]
    keys = torch.repeat_interleave(sizes) << 32 | splats.geometry[rows.long(), 6].view(torch.int32)
    assert sizes.max() > RUN_KEYS and torch.equal(keys, keys.sort().values)
    replay = graph.record(bin_again, gpu.device)
    for _ in range(1000):
        replay()
        assert torch.equal(results[0].rows[places], rows) and torch.equal(results[0].ranges, expected.ranges)
