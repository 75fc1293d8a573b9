"""The statistics of every back end against renders that leave each Gaussian out."""

from dataclasses import replace

import torch

from mottle.rasterizer import reference
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.rasterizer.stages import Columns, Options, pack_view
from tests.scenes import random_gaussians, skewed_camera

BACKGROUND = torch.tensor([0.9, 0.5, 0.1])


def measure(engine, gaussians, camera):
    backend = CudaBackend(engine.launcher) if engine.launcher else backend_for(engine.device)
    columns, view = Columns.of(gaussians.to(engine.device)), pack_view(camera).to(engine.device)
    splats = backend.project(columns, view, Options(gaussians.sh_degree))
    tiles = backend.bin(splats, camera.width, camera.height)
    layers = backend.blend(splats.geometry, splats.colors, 3, tiles)
    picture = layers.color + (1 - layers.alpha[..., None]) * BACKGROUND.to(engine.device)
    return backend.blend_statistics(splats.geometry, splats.colors, tiles, picture).cpu(), layers.alpha.cpu()


def test_statistics_equal_those_of_leaving_each_gaussian_out(engine):
    gaussians, camera = random_gaussians(70, scale=0.2), skewed_camera()
    expected = reference.blend_statistics(gaussians, camera, BACKGROUND)
    statistics, alpha = measure(engine, gaussians, camera)
    assert (expected[:, 0] > 0.01).sum() > 50
    torch.testing.assert_close(statistics.double(), expected, rtol=1e-3, atol=1e-5)  # float32 sums
    torch.testing.assert_close(statistics[:, 2].sum(), alpha.sum())


def test_hidden_gaussians_count_for_nothing(engine):
    camera, gaussians = skewed_camera(), random_gaussians(40)
    gaussians = replace(gaussians, means=0.3 * gaussians.means)
    gaussians.means[:4] = 0.6 * camera.position.float()  # four opaque walls in front of the rest
    gaussians.log_scales[:4], gaussians.opacity_logits[:4] = 3.0, 9.0
    statistics, _ = measure(engine, gaussians, camera)
    assert statistics[0, 0] > 1 and not statistics[4:].any()
