"""The kernel for `meta["radii"]`."""

import pytest
import torch

from mottle.compat.meta import radii_of
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.stages import Columns, Options, Splats, pack_view
from tests.engines import CUDA_ENGINES, engine_named
from tests.scenes import random_gaussians, skewed_camera


@pytest.mark.parametrize("engine_name", CUDA_ENGINES)
def test_the_kernel_gives_the_radii_that_pytorch_does(engine_name):
    engine, scene = engine_named(engine_name), random_gaussians(700)
    splats = backend_for(scene.device).project(Columns.of(scene), pack_view(skewed_camera()), Options(0))
    splats.radii[::7] = 0
    radii = radii_of(Splats(*(part.to(engine.device) for part in splats)), engine.launcher)
    assert torch.equal(radii.cpu(), radii_of(splats, None))
    assert 100 < radii.all(dim=1).sum() <= 600 and (radii[:, 0] != radii[:, 1]).any()
