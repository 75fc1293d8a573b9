"""The photometric loss in mixed precision, against that in float32."""

import pytest
import torch
from torch.nn.functional import interpolate

from mottle.rasterizer.cuda.extent import Extent
from mottle.training.cuda.loss import loss_gradient, wanted_for
from mottle.training.problem import Pixels
from mottle.training.startup.self_test import MIXED, failures, self_test


def photo_and_picture(width, height, error, *, layered=False):
    """Smooth texture beside plain white and plain black, where halves have the fewest bits for a variance."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(1, 3, 1 + height // 4, 1 + width // 4, generator=generator)
    color = interpolate(coarse, (height, width), mode="bilinear")[0].permute(1, 2, 0).contiguous()
    color[: height // 2, : width // 3], color[height // 2 :, : width // 3] = 0.97, 0.02
    layers = (torch.rand(2, height, width, generator=generator) > 0.1).byte() * 255 if layered else ()
    picture = (color + error * (0.5 + torch.randn(color.shape, generator=generator))).clamp_min(0)
    return Pixels((255 * color).byte(), *layers), picture


def both_ways(engine, photo, picture):
    photo = Pixels._make(None if layer is None else layer.to(engine.device) for layer in photo)
    wanted, extent = wanted_for(photo, (0.1, 0.0, 0.2)), Extent(None, 0, picture.shape[1], picture.shape[0])
    for mixed in (False, True):
        loss = torch.zeros(1, device=engine.device)
        given = engine.launcher, picture.to(engine.device), wanted, extent, loss
        gradient = loss_gradient(*given, layered=photo.alpha is not None, mixed_precision=mixed)
        yield float(loss), gradient


@pytest.mark.parametrize("error", [0.003, 0.03, 0.3])
@pytest.mark.parametrize(("width", "height", "layered"), [(1, 1, False), (150, 50, False), (65, 23, True)])
def test_the_loss_and_its_gradient_agree(cuda_engine, width, height, layered, error):
    exact, mixed = both_ways(cuda_engine, *photo_and_picture(width, height, error, layered=layered))
    assert mixed[0] == pytest.approx(exact[0], rel=0.003)
    assert (mixed[1] - exact[1]).norm() < 0.015 * exact[1].norm()


def test_the_photo_itself_has_no_loss_and_no_gradient(cuda_engine):
    photo, _ = photo_and_picture(40, 30, 0)
    _, (loss, gradient) = both_ways(cuda_engine, photo, photo.color * (1 / 255))
    assert loss == 0 and not gradient.any()


def test_a_far_too_bright_picture_has_a_finite_gradient_and_one_that_is_not_finite_shows(cuda_engine):
    photo, picture = photo_and_picture(40, 30, 0.1)
    picture[:20, :20] = 1e6
    _, (loss, gradient) = both_ways(cuda_engine, photo, picture)
    assert 1e4 < loss < 1e6 and gradient.isfinite().all() and (gradient[:15, :15] > 0).all()
    picture[25, 35] = torch.nan
    _, (loss, _) = both_ways(cuda_engine, photo, picture)
    assert loss != loss


def test_a_whole_step_has_the_gradient_of_the_reference(cuda_engine, monkeypatch):
    monkeypatch.setattr("mottle.rasterizer.backends.launcher_on", lambda _: cuda_engine.launcher)
    errors = self_test(cuda_engine.device)
    assert not failures(errors) and errors[MIXED] > errors["training step"]
