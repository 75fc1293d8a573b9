"""The mixed-precision blend of training and its derivative, against those in float32."""

import pytest
import torch

from mottle.metrics.images import psnr
from mottle.rasterizer.cuda.blend import blend, blend_grad
from mottle.rasterizer.cuda.blend_mixed import Trace, blend_mixed, blend_mixed_grad
from mottle.rasterizer.stages import Columns, Options, pack_view
from tests.scenes import random_gaussians, skewed_camera

WIDTH, HEIGHT = 37, 27
FIELDS = {"centre": slice(0, 2), "covariance": slice(2, 5), "opacity": 5, "absgrad": 6, "weight": 7}


def both_ways(engine, scene, *, layers=False, gradient_scale=1e-7):
    """For float32 and then half precision: the colour, alpha, and the splats' gradients side by side."""
    backend, launcher, device = engine.backend, engine.launcher, engine.device
    view = pack_view(skewed_camera(WIDTH, HEIGHT)).to(device)
    splats = backend.project(Columns.of(scene.to(device)), view, Options(scene.sh_degree))
    given = launcher, splats.geometry, splats.colors, backend.bin(splats, WIDTH, HEIGHT)
    noise = (
        torch.randn(HEIGHT, WIDTH, 4, generator=torch.Generator().manual_seed(0)).to(device) * gradient_scale
    )
    grad = noise[..., :3].contiguous(), noise[..., 3].contiguous() if layers else None, None
    background = None if layers else torch.tensor([0.9, 0.2, 0.5], device=device)
    results = []
    for half in (False, True):
        drawn = noise.new_empty(HEIGHT, WIDTH, 3), noise.new_empty(HEIGHT, WIDTH), None
        sums = torch.zeros_like(splats.geometry), torch.zeros_like(splats.colors)
        if half:
            blend_mixed(*given, background, drawn, trace := Trace.room_for(given[3]))
            blend_mixed_grad(*given, background, drawn, trace, grad, *sums)
        else:
            blend(*given, background, drawn)
            blend_grad(*given, drawn, grad, *sums)
        results.append((drawn[0], drawn[1], torch.cat(sums, dim=1).double()))
    return results


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def scene_of(count, scale, opacity):
    scene = random_gaussians(count, degree=0, scale=scale)
    scene.opacity_logits.add_(opacity).clamp_(
        max=4.5
    )  # under the cap, through which only one of the two learns
    return scene


@pytest.mark.parametrize("layers", [False, True])
@pytest.mark.parametrize(
    ("count", "scale", "opacity", "bound"),
    [(9, 0.2, 0, 0.01), (300, 0.03, 0, 0.01), (200, 0.4, 2, 0.01), (200, 0.5, -4, 0.04)],
)
def test_pictures_and_gradients_agree(cuda_engine, count, scale, opacity, bound, layers):
    """Faint splats' gradients jump where a rim passes the least alpha: in float32, by 2% for 0.4% of opacity."""
    exact, half = both_ways(cuda_engine, scene_of(count, scale, opacity), layers=layers)
    assert 60 < psnr(half[0], exact[0]) < 100 and psnr(half[1], exact[1]) > 60
    for name, field in (FIELDS | {"colour": slice(8, 11)}).items():
        assert error(half[2][:, field], exact[2][:, field]) < bound, name


def test_splats_that_little_light_reaches_keep_their_relative_precision(cuda_engine):
    """Adam scales each gradient to one size, so noise in a small one would move its Gaussian at full speed."""
    exact, half = (each[2] for each in both_ways(cuda_engine, scene_of(200, 0.4, 2)))
    faint = (exact[:, 7] > 0.02) & (exact[:, 7] < 0.2)
    assert faint.sum() > 10
    errors = (half[faint, :6] - exact[faint, :6]).norm(dim=1) / exact[faint, :6].norm(dim=1)
    assert errors.median() < 0.03


@pytest.mark.parametrize("gradient_scale", [1e-20, 1e10])
def test_any_size_of_gradient_fits(cuda_engine, gradient_scale):
    exact, half = both_ways(cuda_engine, scene_of(30, 0.2, 0), gradient_scale=gradient_scale)
    assert error(half[2][:, :7], exact[2][:, :7]) < 0.01


def test_opaque_splats_of_any_brightness_leave_all_finite(cuda_engine):
    scene = random_gaussians(100, degree=0, scale=0.5)
    scene.opacity_logits.fill_(20)
    scene.sh[::2] = 1e6
    assert all(each.isfinite().all() for each in both_ways(cuda_engine, scene, layers=True)[1])


def test_without_a_gradient_only_the_weights_are_summed(cuda_engine):
    exact, half = (each[2] for each in both_ways(cuda_engine, scene_of(30, 0.2, 0), gradient_scale=0))
    assert error(half[:, 7], exact[:, 7]) < 0.01 and not half[:, :7].any() and not half[:, 8:].any()
