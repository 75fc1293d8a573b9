import math

import numpy as np
import pytest
import torch

from mottle.metrics.images import photometric_loss
from mottle.rasterizer.cpu.tile import planes_shape
from mottle.rasterizer.cpu.workspace import Workspace
from mottle.training.cpu.loss import loss_and_grad
from mottle.training.problem import Pixels

# Smaller than the window, exactly one tile, just over, and several bands with a ragged edge.
SIZES = [(1, 1), (7, 3), (16, 16), (17, 33), (53, 38)]


def image_and_photo(width, height):
    generator = torch.Generator().manual_seed(width)
    photo = torch.randint(256, (height, width, 3), generator=generator, dtype=torch.uint8)
    return photo / 255 + 0.2 * torch.randn(height, width, 3, generator=generator), photo


def fused(image, photo, space):
    height, width, _ = image.shape
    planes = np.zeros(planes_shape(width, height), np.float32)
    planes[:3, :height, :width] = image.permute(2, 0, 1).numpy()
    return loss_and_grad(planes, Pixels(photo), space)


def test_loss_and_gradient_match_autograd_as_sizes_change():
    space = Workspace()
    for width, height in [*SIZES, *reversed(SIZES)]:
        image, photo = image_and_photo(width, height)
        exact = image.double().requires_grad_()
        expected = photometric_loss(exact, photo.double() / 255)
        expected.backward()
        expected_grad = np.zeros(planes_shape(width, height))
        expected_grad[:3, :height, :width] = exact.grad.permute(2, 0, 1).numpy()

        loss, grad = fused(image, photo, space)

        assert loss == pytest.approx(expected.item(), rel=1e-5)  # float32 sums of 121 terms
        np.testing.assert_allclose(grad, expected_grad, rtol=0, atol=1e-5 * abs(expected_grad).max())


def test_a_perfect_image_has_no_loss_and_no_absgrad():
    _, photo = image_and_photo(21, 19)
    loss, grad = fused(photo / 255, photo, Workspace())
    assert loss == pytest.approx(0, abs=1e-6)
    assert abs(grad).max() * photo.numel() < 1e-4  # the L1 term alone would give 0.8


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e30])
def test_one_wild_pixel_makes_the_loss_not_finite_and_leaves_no_trace(value):
    image, photo = image_and_photo(21, 19)
    space = Workspace()
    before, _ = fused(image, photo, space)
    wild = image.clone()
    wild[18, 20, 2], photo[18, 20, 2] = value, min(photo[18, 20, 2], 254)  # above white, anything is right
    assert not math.isfinite(fused(wild, photo, space)[0])
    assert fused(image, photo, space)[0] == before
