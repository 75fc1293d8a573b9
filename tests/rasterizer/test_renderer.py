from dataclasses import replace

import pytest
import torch

from mottle import InputError, Renderer
from mottle.metrics.images import psnr
from mottle.rasterizer.cuda import frames, half
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.rasterizer.cuda.clusters import CLUSTER_ROWS, cluster_bounds
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.cuda.project import project
from mottle.rasterizer.stages import Columns, Options, pack_view
from mottle.scene.neighbours import morton_order
from tests.scenes import moving_gaussians, random_gaussians, skewed_camera

BACKGROUND = (1.0, 0.5, 0.0)


def renderer_on(engine, scene, **options):
    return Renderer(scene, backend=engine.launcher and CudaBackend(engine.launcher), **options)


@pytest.mark.parametrize(
    "scene", [random_gaussians(0), random_gaussians(150), moving_gaussians(150, degree=1)]
)
def test_every_frame_is_what_render_draws(engine, scene):
    scene = replace(scene, origin=(0.1, 0.0, -0.2)).to(engine.device)
    far = [skewed_camera(45, 35, position=(9.0 + step, 16.0, 8.0)) for step in range(6)]
    cameras = [*far, skewed_camera(45, 35), skewed_camera(70, 41), *far]  # more pairs, then another size
    renderer = renderer_on(engine, scene, background=BACKGROUND)
    pictures = [renderer.draw(camera, index / 13) for index, camera in enumerate(cameras)]
    for index, (camera, picture) in enumerate(zip(cameras, pictures, strict=True)):
        expected = engine.render(scene, camera, time=index / 13, background=BACKGROUND).color
        torch.testing.assert_close(picture, expected, rtol=0, atol=2e-4)


@pytest.mark.parametrize("scene", [random_gaussians(300), moving_gaussians(300, degree=1)])
def test_half_precision_agrees_to_55_db(cuda_engine, scene, monkeypatch):
    monkeypatch.setattr(half, "_ENOUGH_BLOCKS", 2)  # so that a block takes several clusters
    scene = scene.map(torch.clone).to(cuda_engine.device)
    scene.sh[0, 0], scene.means[1] = torch.nan, torch.inf
    camera = skewed_camera(45, 35)
    picture = renderer_on(cuda_engine, scene, background=BACKGROUND, half=True).draw(camera, 0.4)
    exact = cuda_engine.render(scene, camera, time=0.4, background=BACKGROUND).color
    assert 55 < psnr(picture, exact) < 90


@pytest.mark.parametrize(("count", "scale", "stretch"), [(900, 0.01, 0), (60, 0.001, 9), (500, 0.5, 0)])
def test_half_precision_misses_no_pixel_of_dots_needles_or_layers(cuda_engine, count, scale, stretch):
    scene = random_gaussians(count, scale=scale)
    scene.log_scales[:, 0] += stretch
    scene = scene.to(cuda_engine.device)
    renderer = renderer_on(cuda_engine, scene, background=BACKGROUND, half=True)
    for camera in (skewed_camera(45, 35), skewed_camera(21, 18)):  # the second in the first one's buffers
        exact = cuda_engine.render(scene, camera, background=BACKGROUND).color
        torch.testing.assert_close(renderer.draw(camera), exact, rtol=0, atol=0.008)


def test_clusters_cull_only_what_would_not_be_drawn(cuda_engine):
    scene = random_gaussians(40 * CLUSTER_ROWS - 5, degree=0, scale=0.02)
    scene = scene[morton_order(scene.means)].to(cuda_engine.device)
    scene.log_scales[::301] += 3
    scene.means.mul_(5)
    columns, extent, culled = Columns.of(scene), Extent(None, len(scene)), 0
    bounds = cluster_bounds(columns)
    ahead = columns._replace(scales=torch.full_like(columns.scales, 3))  # reach the image from anywhere
    for position in torch.randn(12, 3, generator=torch.Generator().manual_seed(0)).tolist():
        view = pack_view(skewed_camera(position=position)).to(cuda_engine.device)

        def drawn(columns, clusters, view=view):
            return project(
                cuda_engine.launcher, columns, view, Options(0), extent, sparse=True, clusters=clusters
            ).radii

        assert torch.equal(drawn(columns, bounds), drawn(columns, None))
        culled += int((drawn(ahead, bounds) != drawn(ahead, None)).sum())
    assert culled > CLUSTER_ROWS


def test_a_view_with_too_many_pairs_is_refused_and_later_ones_are_drawn(cuda_engine, monkeypatch):
    scene = random_gaussians(150).to(cuda_engine.device)
    renderer, small = renderer_on(cuda_engine, scene), skewed_camera(8, 8)
    monkeypatch.setattr(frames, "MAX_PAIRS", 150)
    with pytest.raises(InputError, match="splat-tile pairs"):
        renderer.draw(skewed_camera(70, 41))
    torch.testing.assert_close(
        renderer.draw(small), cuda_engine.render(scene, small).color, rtol=0, atol=2e-4
    )


def test_mistakes_are_named():
    with pytest.raises(InputError, match="has no time"):
        Renderer(moving_gaussians(5)).draw(skewed_camera(8, 8))
    with pytest.raises(InputError, match="give 3 values"):
        Renderer(random_gaussians(5), background=(0, 1))
    with pytest.raises(InputError, match="not a dict"):
        Renderer(random_gaussians(5).columns())
