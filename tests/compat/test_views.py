"""The kernel that packs gsplat's cameras."""

import pytest
import torch

from mottle import InputError
from mottle.compat import rasterization
from mottle.compat.views import read_views
from mottle.rasterizer import backends
from tests.scenes import random_gaussians


def cameras(count, device):
    generator = torch.Generator().manual_seed(0)
    viewmats = torch.eye(4) + 0.1 * torch.randn(count, 4, 4, generator=generator)  # neither rigid nor affine
    viewmats[:, 2, 3] += 4
    return viewmats.to(device), (5 + torch.rand(count, 3, 3, generator=generator)).to(device).mT


@pytest.fixture
def device(cuda_engine, monkeypatch):
    monkeypatch.setattr(backends, "launcher_on", lambda device: cuda_engine.launcher)
    return cuda_engine.device


def test_the_kernel_packs_what_the_host_does(device):
    viewmats, intrinsics = cameras(40, device)
    by_kernel, by_host = (
        torch.stack([*read_views(viewmats, each, 12, 9, 0.3, device)])
        for each in (intrinsics, intrinsics.double())
    )
    torch.testing.assert_close(by_kernel, by_host)


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize(
    ("which", "place", "value", "message"),
    [(0, (3,), 0, "no inverse"), (1, (0, 0), -5, "fx is -5"), (1, (1, 2), torch.inf, "cy is inf")],
)
def test_a_bad_camera_among_good_ones_is_named(device, which, place, value, message, tracked):
    scene, given = random_gaussians(30, degree=0).to(device), cameras(3, device)
    given[which][1][place] = value
    given[0].requires_grad_(tracked)
    with pytest.raises(InputError, match=message):
        rasterization(
            scene.means, scene.rotations, scene.scales, scene.opacities, scene.sh[:, 0], *given, 12, 9
        )
