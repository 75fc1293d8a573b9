"""The k-d order, the grid sort, k-means and pruning."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from mottle import render
from mottle.formats import kmeans as kmeans_module
from mottle.formats import plas
from mottle.formats.kmeans import kmeans
from mottle.formats.nearest import Span, nearest
from mottle.formats.ordering import spatial_order
from mottle.formats.plas import sort_grid
from mottle.scene.visibility import keep_most_visible
from tests.compression.comparing import psnr
from tests.engines import ENGINES, engine_named
from tests.scenes import random_gaussians, skewed_camera

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def seeded():
    return torch.Generator().manual_seed(0)


def roughness(grid):
    return float(grid.diff(dim=0).norm(dim=2).mean() + grid.diff(dim=1).norm(dim=2).mean())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [1, 2, 5, 64, 1000])
def test_the_spatial_order_of_points_on_a_line_is_their_order_along_it(device, count):
    places = torch.randperm(count, generator=seeded()).to(device)
    points = places[:, None] * torch.tensor([0.1, 1.0, 0.0], device=device)
    assert places[spatial_order(points, 1)].tolist() == list(range(count))
    assert (places[spatial_order(points, 4)] // 4).tolist() == [index // 4 for index in range(count)]


@pytest.mark.parametrize("device", DEVICES)
def test_a_shuffled_ramp_is_sorted_back(device):
    ramp = torch.stack(torch.meshgrid(torch.arange(30.0), torch.arange(37.0), indexing="ij"), dim=2)
    cells = ramp.flatten(0, 1)[torch.randperm(30 * 37, generator=seeded())]
    order = sort_grid(cells.view(ramp.shape).to(device)).cpu()
    assert order.sort().values.tolist() == list(range(30 * 37))
    assert roughness(cells.view(ramp.shape)) > 15 * roughness(ramp)
    assert roughness(cells[order].view(ramp.shape)) < 1.5 * roughness(ramp)


@pytest.mark.parametrize("radius", [1, 3, 40])
def test_the_compiled_steps_of_the_sort_are_those_of_pytorch(radius, monkeypatch):
    monkeypatch.setattr(plas, "_BAND", 64)
    grid = torch.randn(23, 30, 9, generator=seeded())
    groups = plas._random_groups(23, 30, 2 * radius + 2, seeded())
    with ThreadPoolExecutor(2) as pool:
        plain, compiled = plas._Board(grid.clone()), plas._CompiledBoard(grid.clone(), pool)
        for board in (plain, compiled):
            board.blur(radius)
        torch.testing.assert_close(compiled._target, plain._target)
        for board in (plain, compiled):
            board._target = torch.randn(grid.shape, generator=seeded()).flip(0)  # without ties
            board.trade(groups)
            assert torch.equal(board._cells, grid.flatten(0, 1)[board.order])
    assert torch.equal(compiled.order, plain.order)
    assert (plain.order != torch.arange(23 * 30)).sum() > groups.numel() / 2


@pytest.mark.parametrize("engine_name", ENGINES)
@pytest.mark.parametrize("dimensions", [9, 24, 45])
def test_each_point_gets_the_nearest_centre_of_its_span(engine_name, dimensions):
    engine, generator = engine_named(engine_name), seeded()
    points, centers = (torch.randn(count, dimensions, generator=generator) for count in (600, 200))
    spans = [Span(0, 1, 0, 3), Span(1, 257, 3, 4), Span(257, 600, 4, 200)]
    labels = nearest(points.to(engine.device), centers.to(engine.device), spans, engine.launcher).cpu()
    for first, end, low, high in spans:
        distances = torch.cdist(points[first:end].double(), centers[low:high].double())
        assert torch.equal(labels[first:end], low + distances.argmin(dim=1))


@pytest.mark.parametrize("width", [16, 2048])
def test_centres_that_begin_on_equal_points_move_to_the_others(width, monkeypatch):
    monkeypatch.setattr(kmeans_module, "WIDTH", width)
    points = torch.cat([torch.zeros(2000, 3), torch.randn(60, 3, generator=seeded())])
    centers, labels = kmeans(points, torch.ones(2060), 100)
    assert (points - centers[labels]).square().sum() < 0.02 * points.square().sum()


@pytest.mark.parametrize("shape", [(1, 4), (2, 2), (3, 8), (7, 3)])
def test_tiny_grids_are_permuted(shape):
    order = sort_grid(torch.rand(*shape, 3, generator=seeded()))
    assert order.sort().values.tolist() == list(range(shape[0] * shape[1]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("width", [16, 2048])
def test_kmeans_finds_separate_clusters(device, width, monkeypatch):
    monkeypatch.setattr(kmeans_module, "WIDTH", width)
    generator = seeded()
    noise = 0.01 * torch.randn(2000, 9, generator=generator)
    points = (torch.randn(20, 9, generator=generator).repeat(100, 1) + noise).to(device)
    centers, labels = kmeans(points, torch.ones(2000, device=device), 100)
    assert len(labels.unique()) == len(centers) <= 100
    assert (points - centers[labels]).square().mean() < noise.square().mean()


def test_a_centre_is_the_weighted_mean_and_equal_points_share_one():
    centers, _ = kmeans(torch.tensor([[0.0], [4.0]]), torch.tensor([1.0, 3.0]), 1)
    assert centers.tolist() == [[3]]
    centers, labels = kmeans(torch.ones(50, 3), torch.ones(50), 4096)
    assert (centers.tolist(), labels.tolist()) == ([[1, 1, 1]], [0] * 50)


def test_the_most_visible_gaussians_beat_any_others():
    scene, camera = replace(random_gaussians(600, scale=0.04), origin=(0.1, 0.0, 0.0)), skewed_camera()
    kept, whole = keep_most_visible(scene, 300), render(scene, camera).color
    assert (len(kept), kept.origin) == (300, scene.origin)
    assert psnr(render(kept, camera).color, whole) > psnr(render(scene[:300], camera).color, whole) + 4
    assert keep_most_visible(scene, 600) is scene
